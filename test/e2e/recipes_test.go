package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"countersign/test/testbed"
)

// recipe returns a page's first block of code in a language.
func recipe(b *testbed.Bed, page, language string) string {
	text, err := os.ReadFile("../../docs/" + page)
	b.Must(err)
	_, rest, _ := strings.Cut(string(text), "```"+language+"\n")
	code, _, found := strings.Cut(rest, "```")
	if !found {
		b.T.Fatalf("%s has no %s", page, language)
	}
	return code
}

// recipePath returns a folder that has request under its installed name.
func recipePath(b *testbed.Bed) string {
	dir := b.Mkdir("bin", testbed.Admin, 0o755)
	b.Must(os.Symlink(filepath.Join(testbed.Bin, "request"), filepath.Join(dir, "countersign-request")))
	return dir
}

func TestRecipesRefundOnceAndWaitForAPerson(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		page, language, program, done, refused string
		exit                                   int
	}{{"agents.md", "sh", "/bin/sh", "\nrefunded", "not refunded", 4}, {"formats/wire.md", "python", "/usr/bin/python3", "done", "over_max_amount", 1}} {
		t.Run(c.language, func(t *testing.T) {
			if _, err := os.Stat(c.program); err != nil {
				t.Skip(err)
			}
			b := testbed.Start(t, testbed.People+testbed.Refunds+"max_amount = \"200.00\"\n")
			script, path := b.Write("recipe", recipe(b, c.page, c.language), testbed.Admin, 0o644), recipePath(b)
			run := func(ticket, charge, amount string) func() testbed.Result {
				cmd := b.Command(testbed.Agent, c.program, script, ticket, charge, amount)
				cmd.Env = append(cmd.Env, "PATH="+path)
				return finishLater(b, cmd)
			}
			run("1", "ch_1", "12.50")().Want(0, c.done)
			run("1", "ch_1", "12.50")().Want(0, c.done)
			wantRefunded(b, "", 1250)
			run("2", "ch_1", "12.50")().Want(0, c.done) // Other tickets refund more of the same charge.
			run("3", "ch_1", "5.00")().Want(0, c.done)
			run("4", "ch_2", "300")().Want(c.exit, c.refused)
			held := run("5", "ch_3", "100")
			id := b.NextHeld()
			wantRefunded(b, "", 3000)
			b.Approve(id).Want(0)
			held().Want(0, c.done)
			wantRefunded(b, "", 13000)
		})
	}
}

// Bubblewrap stands in for a container engine, with the recipe's mounts.
func TestContainerNeedsOnlyTheAgentsFolderAcrossARestart(t *testing.T) {
	t.Parallel()
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		t.Skip(err)
	}
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	inside := func(program string, args ...string) *exec.Cmd {
		return b.Command(testbed.Agent, bwrap, append([]string{
			"--unshare-all", "--die-with-parent", "--clearenv", "--ro-bind", filepath.Join(b.Public, "agent"), "/run/countersign/agent",
			"--ro-bind", filepath.Join(testbed.Bin, program), "/program", "/program",
		}, args...)...)
	}
	b.Finish(inside("request", "grants")).Want(0, "subject support")
	b.Finish(inside("approve", "list")).Want(1, "operator.sock", "no such file")
	held := finishLater(b, inside("request", "stripe.refund", "--charge", "ch_1", "--amount", "100", "--currency", "USD", "--wait", "5m"))
	id := b.NextHeld()
	b.CodeFor(id, "oncall")
	crashAndRestart(b)
	wantRefunded(b, "", 0)
	b.Approve(id).Want(0)
	held().Want(0, "confirmed")
	wantRefunded(b, "", 10000)
}
