//go:build linux

package agents

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

// hang opens a connection to the gateway, sends the start of something, and leaves it open.
func (h *hosted) hang(start string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(h.url, "http://"))
	h.Must(err)
	h.t.Cleanup(func() { _ = conn.Close() })
	_, _ = io.WriteString(conn, start)
	return conn
}

func head(route, token string, length int) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: a\r\nOrigin: %s\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", route, testbed.Origin, token, length)
}

func TestStrangersStarveNeitherAgentsNorThePageAndFillNoLog(t *testing.T) {
	t.Parallel()
	h := startHosted(t, remotePeople+testbed.LeadsRefunds)
	known, unused, lead := h.token("--subject", "support"), h.token("--subject", "support"), h.signedInLead()
	h.do(known, "GET /v1/grants", "").want(200)
	records, logged := len(h.Records()), len(h.BrokerLog())

	for i := range 5000 {
		h.hang([]string{"", "GET /static/page.css HTTP/1.1\r\nHost: a\r\n\r\n"}[i%2])
	}
	for range 200 {
		h.hang("POST /v1/requests HTTP/1.1\r\nHost: a\r\nAuthoriz")
		h.hang(head(submit, "cst_slow.A", 1000) + "{")
		h.hang(head("POST /api/deny", "", 1000) + "{")
	}
	for _, route := range []string{submit, "POST /mcp", "POST /api/deny"} {
		if sent, _ := io.CopyN(h.hang(head(route, "cst_huge.A", 1<<30)), zeros{}, 1<<30); sent > 64<<20 {
			t.Errorf("%s took %d bytes from a stranger", route, sent)
		}
	}
	if open, _ := os.ReadDir(fmt.Sprint("/proc/", h.gateway.Pid, "/fd")); len(open) > 1500 {
		t.Errorf("it has %d files open", len(open))
	}

	flooding, stop := context.WithCancel(t.Context())
	var strangers sync.WaitGroup
	for n := range 64 {
		strangers.Go(func() {
			for i := 0; flooding.Err() == nil; i++ {
				h.do(fmt.Sprint([]string{"cst_", "ey"}[n%2], n, ".", i), submit, refund("1.00"))
			}
		})
	}
	for i, token := range []string{known, unused} {
		id := h.do(token, submit, refund(fmt.Sprint(30+i))).want(200, "pending").field("id")
		lead.Get("/r/" + id).WantOK("refund")
		lead.Approve(id).WantOK()
		h.do(token, "GET /v1/requests/"+id+"?wait=60s", "").want(200, "confirmed")
	}
	stop()
	strangers.Wait()
	h.wantRefunded(6100)

	status, _ := os.ReadFile(fmt.Sprint("/proc/", h.gateway.Pid, "/status"))
	t.Log("the gateway's peak memory: ", answer{t, string(status)}.find(`VmHWM:\s*(.*)`))
	if len(h.Records())-records > 20 || len(h.Records(audit.Refuse, audit.Deny)) > 0 || len(h.BrokerLog())-logged > 10_000 {
		t.Errorf("the log has grown by %d records", len(h.Records())-records)
	}
}

func TestGreedyRemoteAgentLeavesItsNeighbourTheGateway(t *testing.T) {
	t.Parallel()
	h := startHosted(t, strings.Replace(remotePeople, "token = true", "token = true\nrequests_per_minute = 5", 1)+testbed.Refunds+testbed.OthersRefunds)
	greedy, second, neighbour := h.token("--subject", "support"), h.token("--subject", "support"), h.token("--subject", "other")
	h.do(greedy, submit, strings.Repeat(" ", 9<<20)).want(413)
	for i := range 5 {
		h.do(greedy, submit, refund(fmt.Sprint(i+1))).want(200, "confirmed")
	}
	h.Eventually("its other token is over the same rate", func() bool { return strings.Contains(h.do(second, submit, refund("1")).body, "rate_limited") })
	for range 600 {
		_, _ = io.ReadFull(h.hang("GET /v1/grants HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer "+greedy+"\r\n\r\n"), make([]byte, 10))
	}
	if open, _ := os.ReadDir(fmt.Sprint("/proc/", h.gateway.Pid, "/fd")); len(open) < 256 || len(open) > 300 {
		t.Fatalf("its idle connections leave the gateway with %d descriptors", len(open))
	}
	for range 200 {
		h.hang(head(submit, greedy, 4<<20) + "{")
	}
	h.Eventually("it is refused more", func() bool {
		h.hang(head(submit, greedy, 4<<20) + "{") // The last probe may have held the slot that the others were refused.
		return h.do(second, "GET /v1/grants", "").status == 429
	})
	h.do(neighbour, submit, refund("20.00")+strings.Repeat(" ", 1<<20)).want(200, "confirmed")
	h.wantRefunded(3500)
}
