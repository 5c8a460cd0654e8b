//go:build linux

package process

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"countersign/internal/monitor/gate"
	"countersign/internal/request"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// levelHost is a Launcher on a host that reports some level of sandbox.
type levelHost struct {
	Launcher
	level  sandbox.Level
	probed bool
}

func (h *levelHost) Probe(context.Context) (sandbox.Report, error) {
	h.probed = true
	return sandbox.Report{Level: h.level, CPU: true, Memory: true, FileSize: true, Processes: true}, nil
}

// setUp returns an effect on a host of some level, a job that has sh run job.sh, and that file's path.
func setUp(t *testing.T, level sandbox.Level, keys string) (*Spawn, effect.Job, string) {
	root := filepath.Join(t.TempDir(), "ws")
	script := filepath.Join(root, "job.sh")
	p, err := policy.Parse("policy.toml", `version = 1
workspace.main.root = "`+root+`"
subject.support = { account = 61002, purpose = "work", workspace = "main" }
[[grant]]
id = "sh"
subject = "support"
purpose = "work"
action = "process.spawn"
resource = "/bin/sh"
args = "*"
approval = "never"
`+keys, nil)
	if err := errors.Join(err, os.Mkdir(root, 0o755), os.WriteFile(script, []byte("echo one\n"), 0o644)); err != nil {
		t.Fatal(err)
	}
	g := &gate.Gate{Policy: p, Caller: policy.Caller{Subject: "support", Purpose: "work", Workspace: "main"}, Action: "process.spawn"}
	job := g.Job(action.Call{Action: "process.spawn", Args: action.Args{"argv": {"sh", "job.sh"}}})
	job.Options = p.Grants[0].Options
	return &Spawn{&levelHost{Launcher: Launcher{Job: job, SingleAccount: true, Store: space.Store(t.TempDir())}, level: level}}, job, script
}

func resolve(ctx context.Context, s *Spawn, job effect.Job) (request.Plan, error) {
	return job.Gate.(*gate.Gate).Resolve(ctx, s, job)
}

func reason(err error) string {
	if refusal, ok := errors.AsType[*effect.Refusal](err); ok {
		return string(refusal.Reason)
	} else if err != nil {
		return err.Error()
	}
	return ""
}

func TestAWeakOrMissingSandboxIsRefusedBeforeTheDecision(t *testing.T) {
	for _, c := range []struct {
		host       sandbox.Level
		keys, want string
	}{
		{sandbox.None, "", "no_sandbox"},
		{sandbox.Namespaces, "", ""},
		{sandbox.Namespaces, `sandbox = "full"`, "no_sandbox"},
		{sandbox.Full, `sandbox = "full"`, ""},
	} {
		s, job, _ := setUp(t, c.host, c.keys)
		if _, err := resolve(t.Context(), s, job); reason(err) != c.want {
			t.Errorf("level %s with %q: %v", c.host, c.keys, err)
		}
	}
}

func TestAScriptChangedAfterTheClaimNeitherRunsNorSharesAnApproval(t *testing.T) {
	s, job, script := setUp(t, sandbox.Full, "")
	attributes := func() []string {
		plan, err := resolve(t.Context(), s, job)
		if err != nil {
			t.Fatal(err)
		}
		if job.Plan.Facts == nil {
			job.Plan = plan
		}
		return slices.Sorted(maps.Keys(plan.Attributes))
	}
	first := attributes()
	if !slices.Equal(first, attributes()) {
		t.Error("a reusable approval would not cover the same call")
	}
	if err := os.WriteFile(script, []byte("echo two\n"), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Perform(t.Context(), job); reason(err) != "stale" {
		t.Errorf("Perform: %v", err)
	}
	if slices.Equal(first, attributes()) {
		t.Error("a reusable approval would cover the changed script")
	}
}

func TestTheSandboxIsNotTriedForAProgramThatIsNotAdmitted(t *testing.T) {
	for _, c := range []struct {
		program, keys string
		admitted      bool
	}{
		{"sh", "", true},
		{"sh", "not_after = 2020-01-01", false},
		{"cat", "", false},
		{"./job.sh", "", false},
	} {
		s, job, _ := setUp(t, sandbox.Full, c.keys)
		job.Gate.(*gate.Gate).Now = time.Now()
		job.Call.Args["argv"][0] = c.program
		_, err := resolve(t.Context(), s, job)
		tried := s.Host.(*levelHost).probed
		if tried != c.admitted || (err == nil) != c.admitted {
			t.Errorf("%s with %q: tried is %v: %v", c.program, c.keys, tried, err)
		}
	}
}

// endsAfter is a context that ends once it has been asked so many times.
type endsAfter struct {
	context.Context
	left int
}

func (c *endsAfter) Err() error {
	c.left--
	if c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestHashingStopsInTheMiddleOfAFile(t *testing.T) {
	_, _, script := setUp(t, sandbox.Full, "")
	const size = 16 << 20
	if err := os.Truncate(script, size); err != nil {
		t.Fatal(err)
	}
	for _, freeze := range []bool{false, true} {
		f, err := os.Open(script)
		if err != nil {
			t.Fatal(err)
		}
		l := &launch{ctx: &endsAfter{t.Context(), 10}}
		c, err := l.read(f, "./job.sh", freeze)
		_ = f.Close()
		if !errors.Is(err, context.Canceled) || c.size == 0 || c.size == size {
			t.Errorf("it read %d bytes: %v", c.size, err)
		}
	}
}
