package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"countersign/pkg/policy"
	"countersign/test/testbed"
)

const warmUps = 20

// measureRequest times a whole request process whose denial is durably logged,
// in turn with an empty Go program, so that both meet the same load.
func measureRequest(t testbed.T, runs int) []figure {
	b := testbed.New(t, testbed.People+testbed.Refunds)
	// Over its rate, an account gets an earlier denial again, which writes nothing.
	b.Edit(b.Policy, "[subject.support]\n", "[subject.support]\nrequests_per_minute = 1000000\n")
	b.Start()
	empty := buildEmpty(b)

	sudo, _ := exec.LookPath("sudo")
	var floor, whole, sudos []time.Duration
	for range warmUps + runs {
		floor = append(floor, timed(b, 0, empty))
		whole = append(whole, timed(b, 4, "request", "stripe.transfer", "--destination", "acct_1", "--amount", "1.00", "--currency", "USD"))
		if start := time.Now(); sudo != "" { // As root, which sudo always lets through.
			b.Must(b.Command(testbed.Admin, sudo, "-n", "true").Run())
			sudos = append(sudos, time.Since(start))
		}
	}
	logged := 0
	for _, record := range b.Records() {
		if record.Reason == policy.NoGrant {
			logged++
		}
	}
	if logged != len(whole) {
		t.Fatalf("%d requests left %d denials in the log", len(whole), logged)
	}
	floorMS, wholeMS := medianMS(floor[warmUps:]), medianMS(whole[warmUps:])
	figures := []figure{
		{Name: "empty Go program", Value: floorMS, Unit: "ms"},
		{Name: "request, denied and logged", Value: wholeMS, Unit: "ms"},
		{Name: "request / empty program", Value: wholeMS / floorMS, Unit: "times", Target: 2.5},
	}
	if sudo != "" {
		figures = append(figures, figure{Name: "request / sudo -n true", Value: wholeMS / medianMS(sudos[warmUps:]), Unit: "times", Target: 1})
	}
	return figures
}

func buildEmpty(b *testbed.Bed) string {
	path := filepath.Join(b.Dir, "empty")
	build := exec.Command("go", "build", "-o", path, "countersign/tools/bench/testdata/empty")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	b.Must(build.Run())
	b.Must(os.Chmod(path, 0o755))
	return path
}

// timed runs a program as the agent, with its output discarded, and wants that exit code.
func timed(b *testbed.Bed, exit int, program string, args ...string) time.Duration {
	cmd := b.Command(testbed.Agent, program, args...)
	start := time.Now()
	err := cmd.Run()
	took := time.Since(start)
	if cmd.ProcessState.ExitCode() != exit {
		b.T.Fatalf("%q: want exit %d, got %v", cmd.Args, exit, err)
	}
	return took
}

func medianMS(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds() * 1000
}
