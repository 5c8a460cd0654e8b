package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// mcpHost is the Go SDK's client, connected to our server.
type mcpHost struct {
	t *testing.T
	*mcp.ClientSession
}

func connectMCP(t *testing.T, b *testbed.Bed, as testbed.Account) mcpHost {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: b.Command(as, "mcp")}, nil)
	b.Must(err)
	t.Cleanup(func() { _ = session.Close() })
	return mcpHost{t, session}
}

// call fails the test on a protocol error, on text unlike the structured content, or unless the text holds says.
func (h mcpHost) call(tool, args string, isError bool, says string) (a client.Answer) {
	h.t.Helper()
	result, err := h.CallTool(h.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(args)})
	if err != nil {
		h.t.Fatalf("%s %s: %v", tool, args, err)
	}
	text := result.Content[0].(*mcp.TextContent).Text
	var same any
	_, _ = json.Unmarshal([]byte(text), &same), json.Unmarshal([]byte(text), &a)
	if result.IsError != isError || !strings.Contains(text, says) || same == nil || !reflect.DeepEqual(same, result.StructuredContent) {
		h.t.Fatalf("%s %s: want %q, got isError %v, %s, %v", tool, args, says, result.IsError, text, result.StructuredContent)
	}
	return a
}

func (h mcpHost) lists(want string) {
	h.t.Helper()
	list, err := h.ListTools(h.t.Context(), nil)
	if err != nil {
		h.t.Fatal(err)
	}
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	if got := strings.Join(names, " "); got != "request_cancel request_grants request_list request_status request_wait"+want {
		h.t.Fatalf("it lists %s", got)
	}
}

func mcpRefund(amount string) string {
	return `{"charge":"ch_1","currency":"USD","amount":` + amount + `}`
}

func TestMCPListsOnlyWhatIsGrantedNow(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	agent, other, stranger := connectMCP(t, b, testbed.Agent), connectMCP(t, b, testbed.Agent2), connectMCP(t, b, testbed.Stranger)
	agent.lists(" stripe_refund")
	other.lists("")
	if _, err := stranger.ListTools(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "subject") {
		t.Fatalf("a stranger's list: %v", err)
	}
	other.call("stripe_refund", mcpRefund("1"), true, "the tool request_grants")
	if denials := b.Records(audit.Deny); denials[len(denials)-1].Subject != "other" {
		t.Fatalf("the log has %+v", denials)
	}

	b.Edit(b.Policy, `subject = "support"`, `subject = "other"`)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
	agent.lists("")
	other.lists(" stripe_refund")
	agent.call("stripe_refund", mcpRefund("1"), true, "no_grant")
	other.call("stripe_refund", mcpRefund("2"), false, "confirmed")
	wantRefunded(b, "", 200)
}

func TestMCPReadsAmountsExactlyAndReportsFailuresAsResults(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	h := connectMCP(t, b, testbed.Agent)
	h.call("stripe_refund", mcpRefund("19.99"), false, "confirmed")
	h.call("stripe_refund", mcpRefund(`"19.99"`), false, `"repeat":true`)
	h.call("stripe_refund", mcpRefund(`19.99,"key":"again"`), false, "confirmed")
	h.call("stripe_refund", mcpRefund(`19.99,"key":"again"`), false, `"repeat":true`)
	for amount, says := range map[string]string{
		`1,"key":"again"`: "key_reused", "1.0000000000000000001": `"amount: amount`, "1e1": "plain decimal", "null": "needs amount",
		`1,"amount":2`: "more than once", `1,"subject":"other"`: "no argument", `100,"approved_by":"oncall"`: "no argument",
	} {
		h.call("stripe_refund", mcpRefund(amount), true, says)
	}
	h.call("request_status", `{"id":"none"}`, true, "not_found")
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	h.call("stripe_refund", mcpRefund("3"), true, "killed")
	b.Stop(syscall.SIGTERM)
	h.call("stripe_refund", mcpRefund("3"), true, "broker_down")
	wantRefunded(b, "", 3998)
}

func TestMCPHeldCallReturnsItsIDAndCanBeAwaitedOrCanceled(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	h := connectMCP(t, b, testbed.Agent)
	id := h.call("stripe_refund", mcpRefund("100"), false, "follow it with the tool request_wait").ID
	h.call("request_wait", `{"id":"`+id+`","seconds":3}`, false, `"pending"`)
	h.call("request_wait", `{"id":"`+id+`","seconds":0}`, true, "from 1 to 600")
	connectMCP(t, b, testbed.Agent2).call("request_cancel", `{"id":"`+id+`"}`, true, "not_found")
	wantRefunded(b, "", 0)
	b.Approve(id).Want(0)
	h.call("request_wait", `{"id":"`+id+`"}`, false, "confirmed")

	second := `{"id":"` + h.call("stripe_refund", mcpRefund("50"), false, "pending").ID + `"}`
	h.call("request_cancel", second, false, "canceled")
	h.call("request_status", second, true, "canceled")
	h.call("request_list", `{}`, false, id)
	h.call("request_grants", `{}`, false, "ch_*")
	wantRefunded(b, "", 10000)
}

func TestMCPServesTheTypeScriptSDKInBothRevisions(t *testing.T) {
	t.Parallel()
	dir, _ := filepath.Abs("../mcp-client")
	if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil {
		t.Skip("run 'npm ci --prefix test/mcp-client' first")
	}
	for mode, want := range map[string]string{"legacy": "2025-11-25", "auto": "2026-07-28"} {
		t.Run(want, func(t *testing.T) {
			b := testbed.Start(t, testbed.People+testbed.Refunds)
			// Only the server runs as the agent, which may be unable to read the checkout.
			uid := fmt.Sprint(testbed.Agent)
			cmd := b.Command(testbed.Admin, "/usr/bin/env", "PATH="+os.Getenv("PATH"), "node", filepath.Join(dir, "client.js"), mode,
				"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups", filepath.Join(testbed.Bin, "mcp"))
			cmd.Stderr = t.Output()
			out, err := cmd.StdoutPipe()
			b.Must(err)
			b.Must(cmd.Start())
			defer func() { _ = cmd.Process.Kill() }()
			var revision, id string
			if _, err := fmt.Fscan(out, &revision, &id); err != nil || revision != want {
				t.Fatalf("revision %q, %v, %v", revision, err, cmd.Process.Kill())
			}
			wantRefunded(b, "", 1999)
			b.Approve(id).Want(0)
			b.Must(cmd.Wait())
			wantRefunded(b, "", 11999)
		})
	}
}
