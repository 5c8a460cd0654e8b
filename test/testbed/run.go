package testbed

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"countersign/internal/request/operator"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

// Command returns a command that runs under an account. A program with no slash
// in its name is one of ours, and broker and kill are given --config.
func (b *Bed) Command(as Account, program string, args ...string) *exec.Cmd {
	if program == "broker" || program == "kill" {
		args = append([]string{"--config", b.Config}, args...)
	}
	if !strings.Contains(program, "/") {
		program = filepath.Join(Bin, program)
	}
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = b.Dir, []string{"COUNTERSIGN_DIR=" + b.Public, "PATH=/usr/local/bin:/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(as), Gid: uint32(as)}}
	return cmd
}

// Result is a finished command.
type Result struct {
	Exit           int // -1 if it could not start, or was killed
	Stdout, Stderr string
	// Answer is Stdout decoded, if that is a request's answer or an error in JSON.
	client.Answer

	t    T
	args []string
}

// Run runs a command to its end. It never fails the test, so any goroutine may call it.
func (b *Bed) Run(as Account, program string, args ...string) Result {
	return b.Finish(b.Command(as, program, args...))
}

// Finish is Run for a Command.
func (b *Bed) Finish(cmd *exec.Cmd) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil { // It did not start.
		stderr.WriteString(err.Error())
	}
	r := Result{Exit: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String(), t: b.T, args: cmd.Args}
	_ = json.Unmarshal(stdout.Bytes(), &r.Answer)
	return r
}

// Want fails the test unless the command had this exit code, and printed each of the texts.
func (r Result) Want(exit int, texts ...string) Result {
	r.t.Helper()
	if r.Exit != exit || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.Stdout+r.Stderr, text) }) {
		r.t.Fatalf("%.500q: want exit %d and %q, got exit %d:\n%.3000s%.3000s", r.args, exit, texts, r.Exit, r.Stdout, r.Stderr)
	}
	return r
}

// Decode decodes Stdout.
func (r Result) Decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.t.Fatalf("%q: %v:\n%s%s", r.args, err, r.Stdout, r.Stderr)
	}
}

// Request runs request --json as Agent.
func (b *Bed) Request(args ...string) Result {
	return b.Run(Agent, "request", append([]string{"--json"}, args...)...)
}

// Refund asks, as Agent, for a refund in USD.
func (b *Bed) Refund(charge, amount string, more ...string) Result {
	return b.Request(append([]string{"stripe.refund", "--charge", charge, "--amount", amount, "--currency", "USD"}, more...)...)
}

// CodeFor waits until an approver of People has a code out for the request, and reads it from the phone.
func (b *Bed) CodeFor(id, approver string) string {
	b.T.Helper()
	b.Eventually("a code is out for "+id, func() bool {
		var item operator.Item
		b.Run(Admin, "approve", "show", id, "--json").Want(0).Decode(&item)
		return slices.ContainsFunc(item.Approvers, func(a operator.Approver) bool { return a.Name == approver && a.State == "sent" })
	})
	return b.Twilio.Code(map[string]string{"oncall": Phone, "second": Phone2}[approver])
}

// NextHeld waits until a request is pending, and returns the id of the oldest.
func (b *Bed) NextHeld() string {
	b.T.Helper()
	var queue operator.Queue
	b.Eventually("a request is held", func() bool {
		b.Run(Operator, "approve", "list", "--json").Want(0).Decode(&queue)
		return len(queue.Pending) > 0
	})
	return queue.Pending[0].ID
}

// Approve has oncall approve a request, with the code from the phone.
func (b *Bed) Approve(id string) Result {
	b.T.Helper()
	return b.Run(Operator, "approve", b.CodeFor(id, "oncall"), "--approved-by", "oncall", "--id", id, "--json")
}

// Export exports the log to a file, checks that it verifies, and returns its path.
func (b *Bed) Export() string {
	b.T.Helper()
	path := b.Write("log.jsonl", b.Run(Admin, "broker", "export").Want(0).Stdout, Admin, 0o644)
	b.Run(Stranger, "verify", "log", path, "--key", filepath.Join(b.Public, "broker.pub")).Want(0)
	return path
}

// Records returns the log's records of these types, or of all.
func (b *Bed) Records(types ...audit.Type) (records []audit.Record) {
	b.T.Helper()
	for line := range strings.Lines(b.Run(Admin, "broker", "export").Want(0).Stdout) {
		var entry struct{ Record *audit.Record }
		b.Must(json.Unmarshal([]byte(line), &entry))
		if entry.Record != nil && (len(types) == 0 || slices.Contains(types, entry.Record.Type)) {
			records = append(records, *entry.Record)
		}
	}
	return records
}
