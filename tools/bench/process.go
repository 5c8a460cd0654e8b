package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"countersign/internal/sandbox"
	"countersign/internal/testbed"
)

// spawner starts a broker that runs true and head unattended, and returns its workspace.
func spawner(t testbed.T) (*testbed.Bed, string) {
	b := testbed.New(t, testbed.People+`[[grant]]
id = "programs"
subject = "support"
purpose = "remediation"
action = "process.spawn"
resource = ["/bin/true", "/bin/head"]
args = "**"
approval = "never"
`)
	root := b.Mkdir("ws", testbed.Broker, 0o755)
	b.Edit(b.Policy, "[subject.support]\n", fmt.Sprintf("[workspace.main]\nroot = %q\n[subject.support]\nworkspace = \"main\"\nrequests_per_minute = 1000000\n", root))
	b.Start()
	return b, root
}

// measureSpawn times a whole request process that has true run, in turn with
// bubblewrap alone making the same namespaces and mounts.
func measureSpawn(t testbed.T, runs int) []figure {
	b, root := spawner(t)
	folder, err := os.Open(root)
	b.Must(err)
	defer folder.Close()
	path, err := exec.LookPath("true")
	b.Must(err)
	bare, err := sandbox.BareArgv(sandbox.Spec{Path: path, Argv: []string{"true"}, Dir: root, Binds: []sandbox.Bind{{Source: folder, Path: root, Writable: true}}})
	b.Must(err)
	b.Request("process.spawn", "true").Want(0, `"exit_code":0`)

	var floor, whole []time.Duration
	for range warmUps + runs {
		floor = append(floor, timed(b, 0, bare[0], bare[1:]...))
		whole = append(whole, timed(b, 0, "request", "process.spawn", "--", "true"))
	}
	floorMS, wholeMS := medianMS(floor[warmUps:]), medianMS(whole[warmUps:])
	return []figure{
		{Name: "true, under bubblewrap alone", Value: floorMS, Unit: "ms"},
		{Name: "true, governed", Value: wholeMS, Unit: "ms"},
		{Name: "governed / bubblewrap alone", Value: wholeMS / floorMS, Unit: "times", Target: 2},
	}
}

// measureFlood reads how far the broker's peak memory rises for a child that would print 1 GB.
func measureFlood(t testbed.T, _ int) []figure {
	b, _ := spawner(t)
	peakMB := func() (kB float64) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.PID()))
		b.Must(err)
		_, line, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(line, &kB)
		b.Must(err)
		return kB * 1024 / 1e6
	}
	b.Request("process.spawn", "true").Want(0)
	before := peakMB()
	b.Run(testbed.Agent, "request", "--json", "process.spawn", "--", "head", "-c", "1GB", "/dev/zero").Want(0, `"truncated":true`)
	return []figure{
		{Name: "broker's peak before a 1 GB child", Value: before, Unit: "MB"},
		{Name: "rise across it", Value: peakMB() - before, Unit: "MB", Target: 32},
	}
}
