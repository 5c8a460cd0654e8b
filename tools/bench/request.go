package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"countersign/internal/request/reasons"
	"countersign/test/testbed"

	"golang.org/x/sys/unix"
)

const warmUps = 20

// unlimitedBed is a bed whose agent is never over its rate. Past that it would get an earlier denial again, which writes nothing.
func unlimitedBed(t testbed.T, grants string) *testbed.Bed {
	return testbed.New(t, strings.Replace(testbed.People, "[subject.support]\n", "[subject.support]\nrequests_per_minute = "+unlimited+"\n", 1)+grants)
}

// grant lets support do something unattended.
func grant(action, keys string) string {
	return fmt.Sprintf("[[grant]]\nid = %q\naction = %[1]q\nsubject = \"support\"\npurpose = \"remediation\"\napproval = \"never\"\n%s\n", action, keys)
}

// inTurn times each job, one after another so that all meet the same load, and returns their medians in milliseconds.
func inTurn(runs int, jobs ...func()) (medians []float64) {
	times := make([][]time.Duration, len(jobs))
	for range warmUps + runs {
		for i, job := range jobs {
			times[i] = append(times[i], timed(job))
		}
	}
	for _, all := range times {
		medians = append(medians, medianMS(all[warmUps:]))
	}
	return medians
}

// wantLogged checks that the log has so many records with a reason.
func wantLogged(b *testbed.Bed, reason reasons.Reason, want int) {
	got := strings.Count(b.Run(testbed.Admin, "broker", "export").Want(0).Stdout, `"reason":"`+string(reason)+`"`)
	if got != want {
		b.T.Fatalf("%d answers left %d records of %s in the log", want, got, reason)
	}
}

// measureRequest times a whole request process whose denial is durably logged.
func measureRequest(t testbed.T, runs int) []figure {
	b := unlimitedBed(t, testbed.Refunds)
	b.Start()
	ms := inTurn(runs,
		whole(b, 0, buildHelper(b, "empty")),
		whole(b, 4, "request", "stripe.transfer", "--destination", "acct_1", "--amount", "1.00", "--currency", "USD"),
		func() { b.Must(b.Command(testbed.Admin, installed(b, "sudo"), "-n", "true").Run()) }, // Root is never asked for a password.
	)
	wantLogged(b, reasons.NoGrant, warmUps+runs)
	return []figure{
		{Name: "empty Go program", Value: ms[0], Unit: "ms"},
		{Name: "request, denied and logged", Value: ms[1], Unit: "ms"},
		{Name: "request / empty program", Value: ms[1] / ms[0], Unit: "times", Target: 2.4},
		{Name: "request / sudo -n true", Value: ms[1] / ms[2], Unit: "times", Target: 1},
	}
}

// measureHook times a whole hook call that allows a command.
func measureHook(t testbed.T, runs int) []figure {
	b := unlimitedBed(t, grant("host.use", "resource = \"Bash/git\"\ncommands = \"git status\""))
	b.Start()
	hook := func() {
		cmd := b.Command(testbed.Agent, "request", "hook", "claude-code")
		cmd.Stdin = strings.NewReader(`{"hook_event_name": "PreToolUse", "cwd": "/tmp", "tool_name": "Bash", "tool_input": {"command": "git status"}}`)
		b.Must(cmd.Run())
	}
	// Only this process sees the overlay, and so the rule for doas.
	upper, work := b.Mkdir("upper", testbed.Admin, 0o755), b.Mkdir("work", testbed.Admin, 0o755)
	b.Write("upper/doas.conf", "permit nopass root\n", testbed.Admin, 0o600)
	b.Must(unix.Mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir="+upper+",workdir="+work))
	t.Cleanup(func() { b.Must(unix.Unmount("/etc", unix.MNT_DETACH)) })

	ms := inTurn(runs, whole(b, 0, buildHelper(b, "empty")), hook, func() { b.Must(b.Command(testbed.Admin, installed(b, "doas"), "true").Run()) })
	wantLogged(b, reasons.Allowed, warmUps+runs)
	return []figure{
		{Name: "hook, allowed and logged", Value: ms[1], Unit: "ms"},
		{Name: "hook / empty program", Value: ms[1] / ms[0], Unit: "times", Target: 3},
		{Name: "hook / doas true", Value: ms[1] / ms[2], Unit: "times", Target: 1},
	}
}

// installed returns the path of someone else's program.
func installed(b *testbed.Bed, name string) string {
	path, err := exec.LookPath(name)
	if err != nil {
		b.T.Fatalf("%v; scripts/bench installs it", err)
	}
	return path
}

// buildHelper builds a program in testdata.
func buildHelper(b *testbed.Bed, name string) string {
	path := filepath.Join(b.Dir, name)
	build := exec.Command("go", "build", "-o", path, "countersign/tools/bench/testdata/"+name)
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	b.Must(build.Run())
	b.Must(os.Chmod(path, 0o755))
	return path
}

// whole returns a job that runs a program as the agent, with its output discarded, and wants that exit code.
func whole(b *testbed.Bed, exit int, program string, args ...string) func() {
	return func() {
		cmd := b.Command(testbed.Agent, program, args...)
		err := cmd.Run()
		if cmd.ProcessState.ExitCode() != exit {
			b.T.Fatalf("%q: want exit %d, got %v", cmd.Args, exit, err)
		}
	}
}

func medianMS(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}

func timed(job func()) time.Duration {
	start := time.Now()
	job()
	return time.Since(start)
}
