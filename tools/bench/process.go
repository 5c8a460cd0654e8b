package main

import (
	"fmt"
	"os"
	"os/exec"

	"countersign/internal/worker/sandbox"
	"countersign/test/testbed"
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

	ms := inTurn(runs, whole(b, 0, bare[0], bare[1:]...), whole(b, 0, "request", "process.spawn", "--", "true"))
	floorMS, wholeMS := ms[0], ms[1]
	return []figure{
		{Name: "true, under bubblewrap alone", Value: floorMS, Unit: "ms"},
		{Name: "true, governed", Value: wholeMS, Unit: "ms"},
		{Name: "governed / bubblewrap alone", Value: wholeMS / floorMS, Unit: "times", Target: 2},
	}
}

// measureFlood compares the broker's peak memory after two children that are both cut off.
// They print NULs, each of which takes six bytes in JSON.
func measureFlood(t testbed.T, _ int) []figure {
	b, _ := spawner(t)
	after := func(size string) float64 {
		b.Run(testbed.Agent, "request", "--json", "process.spawn", "--", "head", "-c", size, "/dev/zero").Want(0, `"truncated":true`)
		return peakMB(b.PID())
	}
	b.Request("process.spawn", "true").Want(0)
	idle, small, large := peakMB(b.PID()), after("1MB"), after("1GB")
	return []figure{
		{Name: "broker's peak, after true", Value: idle, Unit: "MB"},
		{Name: "then after a child that prints 1 MB", Value: small, Unit: "MB"},
		{Name: "then after a child that prints 1 GB", Value: large, Unit: "MB"},
		{Name: "peak after 1 GB / after 1 MB", Value: large / small, Unit: "times", Target: 1.5},
	}
}

// measureRun times countersign-run with a broker up, and Anthropic's sandbox runtime. Each gives true a folder and a proxy.
func measureRun(t testbed.T, runs int) []figure {
	b := unlimitedBed(t, grant("net.connect", `resource = "https://docs.example/**"`))
	b.Start()
	settings := b.Write("srt.json", `{"network": {"allowedDomains": ["docs.example"], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`, testbed.Admin, 0o644)
	ms := inTurn(max(runs/20, 5),
		func() {
			b.Finish(atHome(b, installed(b, "node"), installed(b, "srt"), "--settings", settings, "true")).Want(0)
		},
		func() { b.Finish(atHome(b, "run", "--", "true")).Want(0) },
	)
	return []figure{
		{Name: "true, under sandbox-runtime", Value: ms[0], Unit: "ms"},
		{Name: "true, under countersign-run", Value: ms[1], Unit: "ms"},
		{Name: "countersign-run / sandbox-runtime", Value: ms[1] / ms[0], Unit: "times", Target: 0.25},
	}
}

// atHome returns a command that the agent's account types in a project's folder.
func atHome(b *testbed.Bed, program string, args ...string) *exec.Cmd {
	cmd := b.Command(testbed.Agent, program, args...)
	cmd.Env = append(cmd.Env, "HOME="+b.Mkdir("home", testbed.Agent, 0o755))
	cmd.Dir = b.Mkdir("home/project", testbed.Agent, 0o755)
	return cmd
}
