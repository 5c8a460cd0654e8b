//go:build linux

package e2e

import (
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

// swapRoot has the agent put a link in the place of its workspace, home/b.
func swapRoot(b *testbed.Bed, target string) {
	b.T.Helper()
	b.Run(testbed.Agent2, "/bin/sh", "-ec", "rm -rf home/b; ln -s "+target+" home/b").Want(0)
}

// neighboursBed is a pluginBed in which support may also run sh, and other can replace its own workspace.
func neighboursBed(t *testing.T) pluginBed {
	t.Parallel()
	needBubblewrap(t)
	b := newPluginBed(t, pluginGrant("tools", "support", "tool.call", "p/*", pluginOpen)+pluginGrant("theirs", "other", "tool.call", "p/*", pluginOpen)+
		pluginGrant("sh", "support", "process.spawn", "/bin/sh", spawnFreely+`timeout = "10m"`))
	b.Mkdir("home", testbed.Agent2, 0o755)
	b.Mkdir("home/b", testbed.Agent2, 0o777)
	b.Write("a/sub/note", "mine", testbed.Broker, 0o644)
	b.Edit(b.Policy, `/b"`, `/home/b"`)
	applyAsAdmin(b.Bed).Want(0)
	return b
}

func TestASwappedRootStopsOnlyItsOwnProgramsAndPlugins(t *testing.T) {
	b := neighboursBed(t).installed()
	b.tool("echo", "{}").Want(0, "call 1")
	swapRoot(b.Bed, "/usr")
	b.tool("echo", "{}").Want(0, "call 2") // It was not restarted.
	for _, target := range []string{"/usr", b.Dir + "/a", b.Dir + "/a/sub", b.code, "b"} {
		swapRoot(b.Bed, target)
		b.Stop(syscall.SIGTERM)
		b.Start()
		spawnPrints(b.Bed, "mine", "--", "sh", "-c", "cat sub/note")
		b.tool("echo", "{}").Want(0, "call 1")
		b.ask("update", "--env", "TO="+target).Want(5)
		b.inRun("Look")("pay", "{}").Want(6, "workspace_unavailable")
	}
	if strings.Contains(b.received("a"), "pay") {
		t.Fatal("the neighbour's call reached this workspace")
	}
}

func TestARootSwappedWhileAProgramWaitsDoesNotStopIt(t *testing.T) {
	b := neighboursBed(t)
	var running sync.WaitGroup
	for _, name := range []string{"1", "2", "3", "4"} {
		running.Go(func() { spawnAsk(b.Bed, "--", "sh", "-c", ":>up"+name+"; until [ -e go ]; do sleep 0.1; done") })
		b.Eventually("it runs", func() bool {
			_, err := os.Stat(b.Dir + "/a/up" + name)
			return err == nil
		})
	}
	claims := len(b.Records("claim"))
	fifth := make(chan testbed.Result, 1)
	go func() { fifth <- spawnAsk(b.Bed, "--", "sh", "-c", "cat sub/note") }()
	b.Eventually("the fifth waits for a place", func() bool { return len(b.Records("claim")) > claims })
	swapRoot(b.Bed, "/usr")
	b.Write("a/go", "", testbed.Broker, 0o644)
	running.Wait()
	if r := spawnResult(b.Bed, <-fifth); r.Stdout != "mine" {
		t.Fatalf("got %+v", r)
	}
}
