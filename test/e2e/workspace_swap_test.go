package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"countersign/test/testbed"
)

// swapBed has two subjects with the same grants. Support's workspace is home/ws, in a folder of its own,
// so it can replace it. Other works in runs, and its workspace b lies behind a link of root's.
type swapBed struct{ pluginBed }

func newSwapBed(t *testing.T) swapBed {
	t.Parallel()
	needBubblewrap(t)
	grants := ""
	for _, subject := range []string{"support", "other"} {
		free := pluginOpen + "\nbounded = \"**\""
		grants += pluginGrant(subject+"-read", subject, "fs.read", "**", free) +
			pluginGrant(subject+"-spawn", subject, "process.spawn", "/usr/bin/cat", free+"\nargs = \"**\"") +
			pluginGrant(subject+"-tools", subject, "tool.call", "p/*", free)
	}
	b := swapBed{newPluginBed(t, grants)}
	b.Mkdir("home", testbed.Agent, 0o755)
	b.Mkdir("home/ws", testbed.Agent, 0o777)
	b.Write("home/ws/note", "the swapper's note", testbed.Agent, 0o644)
	b.Write("b/note", "the neighbour's note", testbed.Broker, 0o644)
	b.Must(os.Symlink("b", b.Dir+"/link"))
	b.Edit(b.Policy, b.Dir+`/a"`, b.Dir+`/home/ws"`)
	b.Edit(b.Policy, b.Dir+`/b"`, b.Dir+`/link"`)
	applyAsAdmin(b.Bed).Want(0)
	b.installed()
	return b
}

func (b swapBed) asSwapper(script string) {
	b.T.Helper()
	b.Run(testbed.Agent, "/bin/sh", "-ec", "cd home; "+script).Want(0)
}

func (b swapBed) asNeighbour(args ...string) testbed.Result {
	return b.Run(testbed.Admin, "broker", append([]string{"run", "exec", "--subject", "other", "--purpose", "work", "--task", "Read the note"}, args...)...)
}

func (b swapBed) wantNeighbourWorks() {
	b.T.Helper()
	const note = "the neighbour's note"
	request := testbed.Bin + "/request"
	b.asNeighbour("--", request, "fs.read", "--path", "note").Want(0, note)
	b.asNeighbour("--", request, "process.spawn", "--", "cat", "note").Want(0, note)
	b.asNeighbour("--confine", "--", "cat", "note").Want(0, note)
	before := b.received("b")
	b.inRun("Echo")("echo", "{}").Want(0)
	if got := b.received("b"); got != before+"echo {}\n" {
		b.T.Fatalf("the neighbour's plugin received %q after %q", got, before)
	}
}

func (b swapBed) wantSwapperRefused() {
	b.T.Helper()
	before := b.received("b")
	for _, r := range []testbed.Result{b.Request("fs.read", "--path", "note"), b.Request("process.spawn", "--", "cat", "note"), b.tool("echo", "{}")} {
		if r.Reason != "workspace_unavailable" || strings.Contains(r.Stdout, "neighbour") {
			b.T.Fatalf("the swapper got %s", r.Stdout)
		}
	}
	if got := b.received("b"); got != before {
		b.T.Fatalf("the swapper's plugin wrote %q in the neighbour's workspace", got)
	}
}

func TestSwappingAWorkspaceForALinkMakesOnlyThatOneUnavailable(t *testing.T) {
	b := newSwapBed(t)
	b.Request("fs.read", "--path", "note").Want(0, "the swapper's note")
	b.tool("echo", "{}").Want(0) // Its plugin is running when the swap comes.
	b.wantNeighbourWorks()
	b.asSwapper("mv ws kept")
	for i, target := range []string{"/usr", b.Dir + "/b", b.State, b.code, "ws"} {
		b.asSwapper("ln -sfT " + target + " ws")
		b.wantNeighbourWorks()
		b.wantSwapperRefused()
		crashAndRestart(b.Bed)
		b.Edit(b.Policy, "version = 1\n", fmt.Sprintf("version = 1\nsecret.s%d.origins = \"https://api.example\"\n", i))
		applyAsAdmin(b.Bed).Want(0, "is active (applied)")
	}
	b.wantNeighbourWorks()
	b.asSwapper("rm ws; mv kept ws")
	b.Request("process.spawn", "--", "cat", "note").Want(0, "the swapper's note")
}

func TestSwappingAWorkspaceMidRequestShowsNothingAndStopsNobody(t *testing.T) {
	b := newSwapBed(t)
	b.Write("home/go", "", testbed.Agent, 0o644)
	b.asSwapper("ln -s /usr system; ln -s ../b theirs")
	const swap = "mv -T ws kept; mv -T $link ws; mv -T ws $link; mv -T kept ws"
	swapper := b.Command(testbed.Agent, "/bin/sh", "-ec", "cd home; while [ -e go ]; do for link in system theirs; do "+swap+"; done; done")
	b.Must(swapper.Start())
	t.Cleanup(func() {
		b.Must(os.Remove(b.Dir + "/home/go"))
		b.Must(swapper.Wait())
	})
	for range 12 {
		b.wantNeighbourWorks()
		for _, r := range []testbed.Result{b.Request("fs.read", "--path", "note"), b.Request("process.spawn", "--", "cat", "note")} {
			if strings.Contains(r.Stdout, "neighbour") {
				t.Fatalf("the swapper got %s", r.Stdout)
			}
		}
	}
}

func TestConfinedAgentThatSwappedItsWorkspaceIsToldWhy(t *testing.T) {
	b := newSwapBed(t)
	b.Edit(b.Policy, b.Dir+`/link"`, b.Dir+`/home/link"`)
	b.asSwapper("ln -s ../b link")
	applyAsAdmin(b.Bed).Want(0)
	b.asNeighbour("--confine", "--", "cat", "note").Want(1, "workspace_unavailable")
}
