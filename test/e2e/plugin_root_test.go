package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

func TestPluginMountsNoRootThatItsOwnerSwappedForALink(t *testing.T) {
	t.Parallel()
	needBubblewrap(t)
	b := newPluginBed(t, pluginGrant("all", "support", "tool.call", "p/*", pluginOpen))
	b.Mkdir("home", testbed.Stranger, 0o755)
	b.Mkdir("home/project", testbed.Stranger, 0o777)
	elsewhere := b.Mkdir("elsewhere", testbed.Broker, 0o700)
	b.Edit(b.Policy, `/a"`, `/home/project"`)
	applyAsAdmin(b.Bed).Want(0)
	b.installed().tool("echo", "{}").Want(0, "only its own word")
	b.wantReceived("home/project", "echo {}")

	b.Stop(syscall.SIGTERM) // So that the plugin starts again.
	b.Start()
	b.Run(testbed.Stranger, "/bin/sh", "-ec", "mv home/project home/moved; ln -s "+elsewhere+" home/project").Want(0)
	r := b.tool("echo", "{}")
	if _, err := os.Stat(filepath.Join(elsewhere, "calls.log")); err == nil {
		t.Fatal("the plugin wrote to a folder that only the broker can enter")
	}
	r.Want(6, "workspace_unavailable")
}
