// Package doctor examines an installation and says how to fix it. It writes no
// file, does not open the ledger, and asks the providers only to read.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/health"
	"countersign/internal/text/display"
	"countersign/internal/worker/confine"
	"countersign/pkg/policy"
)

// Status is the outcome of one check.
type Status string

// Only Fail makes a report not OK.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
	Skip Status = "skip"
)

// Finding is one thing that was checked. Any but an OK one has a Fix.
type Finding struct {
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Report is every finding, in the order in which to fix them.
type Report struct {
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// Sources reads a policy's tables as the broker would, and adds to the warnings.
type Sources func(ctx context.Context, c *config.Config, p *policy.Policy, warnings []string) ([]string, error)

type exam struct {
	config   *config.Config
	policy   *policy.Policy // nil if it does not parse
	broker   uint32
	findings []Finding
}

// Examine checks the installation whose config is at path. Part of the way
// through, a root process becomes the broker's account for good, so that
// what follows meets the same refusals as the broker would.
func Examine(ctx context.Context, path string, sources Sources) Report {
	e := &exam{}
	e.run(ctx, path, sources)
	failed := slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Status == Fail })
	return Report{OK: !failed, Findings: e.findings}
}

// run makes the checks, and stops at a failure that the later ones depend on.
func (e *exam) run(ctx context.Context, path string, sources Sources) {
	if ok := e.load(path); !ok {
		return
	}
	if ok := e.findBroker(); !ok {
		return
	}
	e.loadPolicy()
	e.accounts()
	e.folders()
	e.secretFiles()
	if ok := e.becomeBroker(); !ok {
		return
	}
	e.readable(ctx, sources)
	e.include("database", health.Database(e.config))
	e.providers(ctx)
	e.slack(ctx)
	e.workers(confine.Supported())
	e.sandbox()
	e.running(ctx)
	e.gateway(ctx)
}

func (e *exam) add(check string, status Status, message, fix string) {
	e.findings = append(e.findings, Finding{check, status, message, fix})
}

// pass reports a check as OK unless it has failed.
func (e *exam) pass(check, message string) {
	if !e.failed(check) {
		e.add(check, OK, message, "")
	}
}

func (e *exam) failed(check string) bool {
	return slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Check == check && f.Status == Fail })
}

// explain adds a finding for each line of a message. Errors here end in "; what to do"; fix is for one that does not.
func (e *exam) explain(check string, status Status, message, fix string) {
	for line := range strings.SplitSeq(message, "\n") {
		if what, remedy, found := strings.Cut(line, "; "); found {
			e.add(check, status, what, remedy)
		} else {
			e.add(check, status, line, fix)
		}
	}
}

// include adds the findings of a check that the running broker makes too.
func (e *exam) include(check string, found []health.Finding) {
	for _, f := range found {
		status := Fail
		if f.Warning {
			status = Warn
		}
		what, fix, _ := strings.Cut(display.Line(f.Text), "; ")
		e.add(check, status, what, fix)
	}
}

func (e *exam) load(path string) bool {
	c, err := config.Load(path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.add("config", Fail, "this account cannot read "+path, "run this with sudo")
	case err != nil:
		e.explain("config", Fail, err.Error(), "edit "+path)
	default:
		e.pass("config", c.Path)
	}
	// A line that did not parse may be a base_url, so a config with any mistake is not acted on.
	e.config = c
	if err != nil && c != nil {
		e.loadPolicy()
	}
	return err == nil
}

func (e *exam) loadPolicy() {
	var err error
	e.policy, _, err = e.config.LoadPolicy(e.config.Policy)
	if err != nil {
		e.explain("policy", Fail, err.Error(), "edit "+e.config.Policy)
	}
}

func (e *exam) becomeBroker() bool {
	if err := account.BecomeOwner(e.config.StateDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.add("accounts", Fail, err.Error(), "run this as "+name(e.broker))
		return false
	}
	return true
}

// name gives an account as chown would take it.
func name(uid uint32) string {
	id := strconv.FormatUint(uint64(uid), 10)
	if u, err := user.LookupId(id); err == nil {
		return u.Username
	}
	return id
}

// command formats a command to paste into a shell, whose last word is a path.
func command(path, format string, args ...any) string {
	if strings.Trim(path, "/._-+0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" {
		path = "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	}
	return "sudo " + fmt.Sprintf(format, args...) + " " + path
}
