//go:build linux

package e2e

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func storeSecret(b *testbed.Bed, as testbed.Account, name, value string) testbed.Result {
	cmd := b.Command(as, "broker", "secret", "set", name)
	cmd.Stdin = strings.NewReader(value)
	return b.Finish(cmd)
}

func TestSecretReachesItsOriginAndNothingElse(t *testing.T) {
	t.Parallel()
	const value = "tok-4f9a77c1d2"
	site, other := newNetSite(t), newNetSite(t)
	b := testbed.Start(t, testbed.People+netGrant("sites", "net.connect", "http://127.0.0.1:*/**", netUnattended)+
		netGrant("search", "secret.use", "search", netUnattended)+netGrant("held", "secret.use", "held", `approvers = ["oncall"]`)+
		fmt.Sprintf("[secret.search]\norigins = [%q]\nprefix = \"Bearer \"\n[secret.ungranted]\nref = \"vault:search\"\norigins = [%[1]q]\n[secret.held]\nref = \"vault:search\"\norigins = [%[1]q]\n", site.URL))
	ask := func(url, secret string) testbed.Result {
		return b.Request("net.connect", "--url", url, "--secret", secret)
	}

	ask(site.URL, "search").Want(6, "secret_unavailable")
	storeSecret(b, testbed.Agent, "search", "the agent's").Want(1)
	b.Run(testbed.Admin, "broker", "secret", "set", "search", "on-the-command-line").Want(2, "stdin")
	storeSecret(b, testbed.Admin, "search", "abc\n").Want(1, "under 4 bytes")
	storeSecret(b, testbed.Admin, "search", "\xff\xfet\x00o\x00k\x00").Want(1, "UTF-16")
	storeSecret(b, testbed.Admin, "search", "\ufeff"+value+"\r\n").Want(0)
	if list := b.Run(testbed.Admin, "broker", "secret", "list").Want(0); list.Stdout != "vault:search\n" {
		t.Errorf("listed %q", list.Stdout)
	}
	ask(site.URL, "ungranted").Want(4, "no_grant")
	ask(other.URL, "search").Want(4, "secret_not_bound")
	held := ask(site.URL, "held").Want(5)
	site.got(t)
	b.Approve(held.ID).Want(0)
	ask(site.URL+"/?to=/next", "search").Want(0, "GET /next Bearer [secret]")
	ask(site.URL+"/?to="+other.URL, "search").Want(0)
	site.got(t, "GET / "+value, "GET / Bearer "+value, "GET /next Bearer "+value, "GET / Bearer "+value)
	other.got(t, "GET /")

	b.Export()
	b.Must(filepath.WalkDir(b.Dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			if data, _ := os.ReadFile(path); strings.Contains(string(data)+b.BrokerLog(), value) {
				t.Errorf("the secret is in %s or the broker's log", path)
			}
		}
		return nil
	}))
	b.Run(testbed.Admin, "broker", "secret", "delete", "search").Want(0)
	ask(site.URL, "search").Want(6, "secret_unavailable")
	site.got(t)

	b.Run(testbed.Admin, "broker", "secret", "delete", "search").Want(1, "no secret")
	var logged []string
	for _, r := range b.Records(audit.Secret) {
		logged = append(logged, fmt.Sprint(r.Reason, " ", r.Detail["name"], " by ", *r.UID))
	}
	if !slices.Equal(logged, []string{"set vault:search by 0", "delete vault:search by 0"}) {
		t.Errorf("the log has %q", logged)
	}
}

func TestSecretIsNotChangedWithoutARecordUnlessItLeadsToTheLedger(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People)
	b.Edit(b.Config, "", "database = \"vault:db\"\n")
	storeSecret(b, testbed.Admin, "early", "value").Want(0, "not in the log")
	storeSecret(b, testbed.Admin, "db", "postgres:///ledger?host="+b.Mkdir("no-server", testbed.Broker, 0o700)).Want(0, "not in the log")
	storeSecret(b, testbed.Admin, "late", "value").Want(1, "cannot be logged")
	b.Run(testbed.Admin, "broker", "secret", "delete", "early").Want(1, "cannot be logged")
	b.Run(testbed.Admin, "broker", "secret", "delete", "db").Want(0, "not in the log")
	if list := b.Run(testbed.Admin, "broker", "secret", "list").Want(0); list.Stdout != "vault:early\n" {
		t.Errorf("listed %q", list.Stdout)
	}
}

func TestProviderKeyCanLiveInTheVaultWhereNoPolicyReachesIt(t *testing.T) {
	t.Parallel()
	site := newNetSite(t)
	b := testbed.New(t, testbed.People+testbed.Refunds+netGrant("site", "net.connect", site.URL+"/", netUnattended)+netGrant("use", "secret.use", "*", netUnattended)+
		fmt.Sprintf("[secret.spare]\nref = \"vault:spare\"\norigins = [%q]\n", site.URL))
	key, err := os.ReadFile(filepath.Join(filepath.Dir(b.Config), "stripe-key"))
	b.Must(err)
	b.Edit(b.Config, "file:stripe-key", "vault:stripe")
	storeSecret(b, testbed.Broker, "stripe", string(key)).Want(0, "restart")
	b.Start()
	b.Refund("ch_1", "5.00").Want(0)

	b.Edit(b.Policy, "vault:spare", "file:stripe-key")
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "never a file")
	b.Edit(b.Policy, "file:stripe-key", "vault:stripe")
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(1, "so no policy may")

	b.Edit(b.Policy, `ref = "vault:stripe"`, `oauth = { grant = "refresh_token", token_url = "https://login.example/t", client_id = "a", client_secret = "vault:stripe" }`)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "vault:stripe, so no policy may")
	b.Edit(b.Policy, `oauth = {`, "ref = \"vault:stripe\"\n# {")

	// The config can also change under a policy that is active.
	b.Edit(b.Policy, "vault:stripe", "vault:spare")
	b.Edit(b.Config, "vault:stripe", "vault:spare")
	storeSecret(b, testbed.Broker, "spare", string(key)).Want(0)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "so no policy may")
	site.got(t)
}

func TestSecretTypedAtATerminalIsNotEchoed(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People)
	screen, tty, err := pty.Open()
	b.Must(err)
	defer screen.Close()
	cmd := b.Command(testbed.Admin, "broker", "secret", "set", "typed")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	b.Must(cmd.Start())
	b.Eventually("echo is off", func() bool {
		modes, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
		return err == nil && modes.Lflag&unix.ECHO == 0
	})
	_, err = screen.WriteString("hidden-value\n")
	b.Must(err)
	b.Must(cmd.Wait())
	b.Must(tty.Close())
	if shown, _ := io.ReadAll(screen); strings.Contains(string(shown), "hidden-value") || !strings.Contains(string(shown), "stored vault:typed") {
		t.Errorf("the terminal shows %q", shown)
	}
}
