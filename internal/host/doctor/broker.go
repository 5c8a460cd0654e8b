package doctor

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"

	"countersign/internal/host/health"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/confine"
	"countersign/internal/worker/sandbox"
)

const start = "sudo systemctl enable --now countersign, or run 'countersign-broker serve'; if it exits, 'journalctl -u countersign' says why"

func (e *exam) sandbox() {
	if e.policy == nil {
		return
	}
	need := health.SandboxNeeded(e.policy)
	if need == sandbox.None {
		return
	}
	r, status := sandbox.Probe(), Warn
	if !r.Usable() || r.Level < need {
		status = Fail
	}
	for _, problem := range r.Problems {
		e.explain("sandbox", status, problem, "remove the grants that start programs, or use another host")
	}
	e.pass("sandbox", "level "+r.Level.String()+", tried outside the service")
}

// workers says whether this host can confine the broker's workers.
func (e *exam) workers(host confine.Support) {
	const exposed = "so a worker that a reply or a file subverts can reach the signing key, the ledger and every secret"
	switch {
	case !host.Landlock:
		e.add("workers", Warn, "this host lacks Landlock, "+exposed, "use Linux 5.13 or later on amd64 or arm64, with landlock in the lsm= boot option")
	case !host.Seccomp:
		e.add("workers", Warn, "this host lacks seccomp, "+exposed, "use a kernel with CONFIG_SECCOMP_FILTER")
	default:
		e.pass("workers", "Landlock and seccomp confine them")
	}
}

func (e *exam) running(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var h operator.Health
	err := operator.Call(ctx, e.config.PublicDir, operator.Message{Op: "health"}, &h)
	if wire.Has(err, reasons.BrokerDown) {
		e.unreachable()
		return
	}
	if err != nil {
		e.add("broker", Fail, "it gave no usable answer: "+err.Error(), "sudo systemctl restart countersign")
		return
	}
	for _, problem := range h.Problems {
		e.relay(Fail, problem)
	}
	for _, warning := range h.Warnings {
		e.relay(Warn, warning)
	}
	for _, s := range h.Switches {
		resume := "sudo countersign-kill resume --by NAME"
		if s.Subject != ledger.Everyone {
			resume += " --subject " + s.Subject
		}
		e.add("broker", Warn, fmt.Sprintf("the kill switch for %s is engaged, by %s", s.Subject, s.By), "when it is safe, run '"+resume+"'")
	}
	if h.Unknown > 0 {
		e.add("broker", Warn, fmt.Sprintf("requests with an unknown outcome: %d", h.Unknown), "sudo countersign-broker reconcile")
	}
	if e.policy != nil {
		for _, key := range slices.Sorted(maps.Keys(e.policy.Workspaces)) {
			if root := e.policy.Workspaces[key].Root; readOnlyForService(filepath.Join(e.config.PublicDir, wire.OperatorSocket), root) {
				e.add("broker", Warn, fmt.Sprintf("its service does not let it write to %s, the root of workspace %s", root, key),
					"move the workspace below /srv, or add ReadWritePaths="+root+" with 'systemctl edit countersign' (below /home, ProtectHome=no too) and restart it")
			}
		}
	}
	e.pass("broker", fmt.Sprintf("it is running policy version %d; an edit of the file counts only after 'policy apply'", h.Policy))
}

// unreachable says why nothing answers on the operator's socket.
func (e *exam) unreachable() {
	if _, err := os.Stat(filepath.Join(e.config.StateDir, "broker.lock")); err != nil {
		e.add("broker", Warn, "it has not been started yet", start)
		return
	}
	conn, err := net.DialTimeout("unix", filepath.Join(e.config.PublicDir, wire.AgentSocket), callTimeout)
	if err != nil {
		e.add("broker", Fail, "it is not running", start)
		return
	}
	_ = conn.Close()
	e.add("broker", Fail, "it is running, but "+wire.OperatorSocket+" has been removed or replaced, so no approver reaches it", "sudo systemctl restart countersign")
}

// relay adds what the running broker reports, unless an earlier check has said the same.
func (e *exam) relay(status Status, text string) {
	said := slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Message+"; "+f.Fix == text })
	if !said {
		e.explain("broker", status, text, "'journalctl -u countersign' says more")
	}
}
