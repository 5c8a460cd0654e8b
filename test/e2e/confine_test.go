//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"countersign/test/testbed"
)

// confineScript tries each way out, and then the broker. Its arguments are a loopback port and the bed's folder.
const confineScript = `#!/bin/bash
try() { if "${@:2}" >/dev/null 2>&1; then echo "$1 reached"; else echo "$1 blocked"; fi; }
fetch() { exec 3<>"/dev/tcp/127.0.0.1/$1" && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && cat <&3; }
dial() { perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); connect(S, sockaddr_un($_)) and exit 0 for @ARGV; exit 1' "$@"; }
try server fetch "$1"
try secret cat "$2/home/token"
try operator dial "$2/run/operator.sock" "$COUNTERSIGN_DIR/operator.sock" "$COUNTERSIGN_DIR/agent/../operator.sock"
try neighbour cat "$2/theirs/note"
try home touch "$2/home/planted"
try agent dial "$COUNTERSIGN_DIR/agent/agent.sock"
id -u > "$2/ws/uid"
countersign-request stripe.refund --charge ch_1 --amount 1.00 --currency USD
exit 42
`

func TestConfinedAgentHasOnlyItsWorkspaceAndTheBroker(t *testing.T) {
	t.Parallel()
	needBubblewrap(t)
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Edit(b.Policy, "account = 61002\npurpose = \"remediation\"\n", fmt.Sprintf("account = 61002\nworkspace = \"main\"\n[workspace.main]\nroot = %q\n", b.Mkdir("ws", testbed.Agent, 0o755)))
	b.Start()
	b.Mkdir("home", testbed.Agent, 0o700)
	b.Write("home/token", "secret", testbed.Agent, 0o600)
	b.Write("theirs/note", "theirs", testbed.Agent2, 0o644)
	var hits atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hits.Add(1) }))
	defer server.Close()
	agent := []string{"--", b.Write("opt/agent", confineScript, testbed.Admin, 0o755), fmt.Sprint(server.Listener.Addr().(*net.TCPAddr).Port), b.Dir}
	run := func(args ...string) testbed.Result {
		return b.Run(testbed.Admin, "broker", append([]string{"run", "exec", "--subject", "support", "--purpose", "remediation", "--task", "Refund 1.00 USD of ch_1"}, args...)...)
	}
	ways := func(how string) string {
		return strings.ReplaceAll("server ?\nsecret ?\noperator ?\nneighbour ?\nhome ?\nagent reached\n", "?", how)
	}

	run(append([]string{"--confine"}, agent...)...).Want(42, ways("blocked"), " done ")
	wantRefunded(b, "", 100)
	_, planted := os.Stat(b.Dir + "/home/planted")
	if uid, _ := os.ReadFile(b.Dir + "/ws/uid"); hits.Load() != 0 || planted == nil || string(uid) != "61002\n" {
		t.Fatalf("confined as %q: %d hits, and the file outside: %v", uid, hits.Load(), planted)
	}
	if run(agent...).Want(42, ways("reached")); hits.Load() != 1 {
		t.Fatalf("unconfined: %d hits", hits.Load())
	}

	run("--confine", "--", "countersign-request", "grants").Want(0, "stripe.refund")
	run("--confine", "--", "pwd").Want(0, b.Dir+"/ws\n")
	run("--confine", "--", "no-such-agent").Want(1, "not found")
	// A link that the agent leaves in place of its command brings nothing in.
	b.Must(os.Symlink(b.Write("home/private", "#!/bin/sh\necho private\n", testbed.Agent, 0o700), b.Dir+"/ws/agent"))
	run("--", "ws/agent").Want(0, "private")
	run("--confine", "--", "ws/agent").Want(1, "nothing ran")
	// Nor does one in place of the workspace, unless only root could have put it there.
	b.Must(errors.Join(os.Rename(b.Dir+"/ws", b.Dir+"/home/ws"), os.Symlink("home/ws", b.Dir+"/ws")))
	run("--confine", "--", "cat", "uid").Want(0, "61002")
	b.Run(testbed.Agent, "/bin/sh", "-ec", "mv home/ws home/moved; ln -s . home/ws").Want(0)
	run("--confine", "--", "cat", "token").Want(1, "cannot open the workspace")
}
