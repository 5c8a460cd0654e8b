//go:build linux

package agents

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"testing"

	"countersign/test/testbed"
)

// approveOnThePage has lead approve the first request that appears there.
func (h *hosted) approveOnThePage() {
	lead := h.signedInLead()
	var link []string
	h.Eventually("the page lists a request", func() bool {
		link = regexp.MustCompile(`/r/(\w+)`).FindStringSubmatch(lead.Get("/").Body)
		return link != nil
	})
	lead.Approve(link[1]).WantOK()
}

func TestPythonExampleResumesOnceItsRefundIsApproved(t *testing.T) {
	t.Parallel()
	h := startHosted(t, remotePeople+testbed.LeadsRefunds)
	source, err := os.ReadFile("../../examples/remote/refund.py")
	h.Must(err)
	env := []string{"COUNTERSIGN_URL=" + h.url, "COUNTERSIGN_TOKEN=" + h.token("--subject", "support")}
	run := func() testbed.Result {
		cmd := h.Command(testbed.Stranger, "/usr/bin/python3", "-c", string(source), "4711", "ch_1", "60.00")
		cmd.Env = env
		return h.Finish(cmd)
	}
	first := later(run)
	h.approveOnThePage()
	first().Want(0, " done ")
	run().Want(0, " done ")
	h.wantRefunded(6000)
}

// refunding is a scripted model, which asks for a refund and then waits for it.
func refunding(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	block := object{"type": "tool_use", "id": "call_1", "name": "stripe_refund", "input": object{"charge": "ch_1", "amount": "60.00", "currency": "USD"}}
	if held := regexp.MustCompile(`\\"id\\":\\"(\w+)`).FindSubmatch(body); held != nil {
		block = object{"type": "tool_use", "id": fmt.Sprint("call_", len(body)), "name": "request_wait", "input": object{"id": string(held[1])}}
	}
	if bytes.Contains(body, []byte("confirmed")) {
		block = object{"type": "text", "text": lastWords}
	}
	stop := map[any]string{"text": "end_turn", "tool_use": "tool_use"}[block["type"]]
	_, _ = io.WriteString(w, encode(object{"type": "message", "content": []object{block}, "stop_reason": stop, "usage": object{"input_tokens": 1, "output_tokens": 1}}))
}

func TestTypeScriptExampleResumesOnceItsRefundIsApproved(t *testing.T) {
	t.Parallel()
	needRecentNode(t)
	needPackages(t, "../../examples/remote")
	testbed.Isolated(t, func() {
		h := startHosted(t, remotePeople+testbed.LeadsRefunds)
		internet(t, h.Bed, claude.origin).HandleFunc("/v1/messages", refunding)
		cmd := h.Command(testbed.Stranger, toolchain(t, h.Bed, "node")+"/node", installed(h.Bed, "example", "../../examples/remote")+"/agent.ts", "Refund 60.00 USD of ch_1")
		cmd.Env = []string{
			"COUNTERSIGN_URL=" + h.url, "COUNTERSIGN_TOKEN=" + h.token("--subject", "support"),
			"ANTHROPIC_API_KEY=dummy", "NODE_EXTRA_CA_CERTS=" + h.Dir + "/etc/roots.pem", "OPENSSL_CONF=/dev/null",
		}
		result := later(func() testbed.Result { return h.Finish(cmd) })
		h.approveOnThePage()
		result().Want(0, lastWords)
		h.wantRefunded(6000)
	})
}
