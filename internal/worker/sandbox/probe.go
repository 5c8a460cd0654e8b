//go:build linux && (amd64 || arm64)

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"countersign/internal/worker/sandbox/cgroup"
	"countersign/internal/worker/sandbox/stage"
	"countersign/internal/worker/seccomp"
)

var probed struct {
	sync.Mutex // held while a trial program runs
	report     atomic.Pointer[Report]
	at         time.Time
}

// Probe runs a trial program and reports which restrictions stopped it. The answer is kept
// for as long as the account stays the same; "none" is tried again after ten seconds.
func Probe() Report {
	probed.Lock()
	defer probed.Unlock()
	r, tried := Probed()
	if !tried || r.UID != os.Getuid() || r.Level == None && time.Since(probed.at) > 10*time.Second {
		r = probe()
		probed.report.Store(&r)
		probed.at = time.Now()
	}
	return r
}

// Probed returns what Probe last found, if it has run. It starts nothing, and never waits.
func Probed() (r Report, tried bool) {
	if last := probed.report.Load(); last != nil {
		return *last, true
	}
	return r, false
}

func probe() Report {
	r := Report{UID: os.Getuid(), Problems: []string{}}
	// Fixed places: whoever sets PATH does not choose the sandbox.
	for _, path := range []string{"/usr/local/bin/bwrap", "/usr/bin/bwrap", "/run/current-system/sw/bin/bwrap"} {
		if _, err := exec.LookPath(path); err == nil && r.Bubblewrap == "" {
			r.Bubblewrap = path
		}
	}
	if r.Bubblewrap == "" {
		r.Problems = append(r.Problems, "there is no /usr/bin/bwrap; install the bubblewrap package")
		return r
	}
	try := r
	try.Seccomp = seccomp.Available()
	if abi, err := ll.LandlockGetABIVersion(); err == nil {
		try.Landlock = abi
	}
	enforced, err := trial(try)
	if err != nil {
		help, _ := exec.Command(r.Bubblewrap, "--help").Output() // Without it, no option is known to be missing.
		r.Problems = append(r.Problems, fmt.Sprintf("the trial failed (%v); %s", err, diagnose(string(help), readSysctl)))
		return r
	}
	found := func(name, problem string) bool {
		ok := slices.Contains(enforced, name)
		if !ok {
			r.Problems = append(r.Problems, problem)
		}
		return ok
	}
	r.Namespaces = found("namespaces", "the trial shared a namespace with the host; install the distribution's bubblewrap")
	landlock := found("landlock", "Landlock is not enforced; use Linux 5.13 or later with landlock in the lsm= boot option, and allow @sandbox system calls in the service")
	if landlock {
		r.Landlock = try.Landlock
	}
	r.Seccomp = found("seccomp", "seccomp is not enforced; use a kernel with CONFIG_SECCOMP_FILTER")
	r.CPU = found("cpu", "the CPU limit is not set; allow setrlimit in the service")
	r.Memory = found("memory", "the memory limit is not enforced; boot without ignore_rlimit_data")
	r.FileSize = found("filesize", "the file size limit is not enforced; allow setrlimit in the service")
	remedy := "the process limit is not enforced; use Linux 5.14 or later"
	if r.UID == 0 {
		remedy = "the process limit does not bind root; give state_dir to an account of the broker's own, and start it again"
	}
	r.Processes = found("processes", remedy)
	r.TotalMemory, r.OwnSockets = cgroup.Delegated(), r.Landlock >= stage.OwnSocketsABI
	if r.Namespaces {
		r.Level = Namespaces
		if r.Landlock > 0 && r.Seccomp {
			r.Level = Full
		}
	}
	return r
}

func readSysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) // This kernel may lack it.
	return strings.TrimSpace(string(value))
}

// diagnose says what a host needs on which bubblewrap fails, given that program's help.
func diagnose(help string, sysctl func(name string) string) string {
	var needs []string
	missing := slices.DeleteFunc([]string{"--bind-fd", "--disable-userns", "--size"}, func(option string) bool { return strings.Contains(help, option+" ") })
	if help != "" && len(missing) > 0 {
		needs = append(needs, "this bubblewrap lacks "+strings.Join(missing, " and ")+": install version 0.10 or later as /usr/local/bin/bwrap")
	}
	if sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1" {
		needs = append(needs, "AppArmor allows user namespaces only to programs whose profile says so: "+
			"install Countersign below /usr or /usr/local, and run its lib/countersign/setup as root, which loads one")
	}
	for _, name := range []string{"user.max_user_namespaces", "kernel.unprivileged_userns_clone"} {
		if sysctl(name) == "0" {
			needs = append(needs, "user namespaces are turned off: raise the sysctl "+name)
		}
	}
	if needs == nil {
		return "it needs Linux 5.14, and a service or container that allows user namespaces and a /proc of their own"
	}
	return strings.Join(needs, "; and ")
}

// trial returns the names of the guards that stopped the trial program.
func trial(host Report) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	out, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	self := fdPath(stage.SelfFD)
	l := &layout{plan: stage.Plan{Read: []string{self}}}
	l.own(in)
	if err := l.text("--file", "", stage.Canary); err != nil {
		l.close()
		return nil, err
	}
	p, err := start(ctx, Spec{
		Path: self, Argv: append([]string{self, stage.Trial}, stage.Namespaces()...), Env: stage.Env, Stdout: in,
		Limits: Limits{CPU: stage.TrialCPU * time.Second, Memory: stage.TrialMemory, FileSize: stage.TrialFileSize, Processes: stage.TrialProcesses},
	}, host, l)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(out)
	if p.Wait().Code != 0 {
		err = errors.New("the trial program crashed")
	}
	return strings.Fields(string(text)), err
}

// admit refuses a spec that asks for more than the host enforces.
func (r Report) admit(s Spec) error {
	m := s.Limits
	if need := max(s.Min, Namespaces); r.Level < need {
		return fmt.Errorf("%w: it offers level %s, not %s: %s", ErrUnavailable, r.Level, need, strings.Join(r.Problems, "; "))
	}
	if m.CPU > 0 && !r.CPU || m.Memory > 0 && !r.Memory || m.FileSize > 0 && !r.FileSize || m.Processes > 0 && !r.Processes {
		return fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(r.Problems, "; "))
	}
	return nil
}
