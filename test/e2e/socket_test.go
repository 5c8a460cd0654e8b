//go:build linux

package e2e

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/test/testbed"
)

// dialBedAs opens n connections to a socket of the bed's broker.
func dialBedAs(b *testbed.Bed, as testbed.Account, socket string, n int) (conns []net.Conn) {
	b.T.Helper()
	b.Must(testbed.OnThreadOf(as, func() error {
		for len(conns) < n {
			conn, err := net.Dial("unix", filepath.Join(b.Public, socket))
			if errors.Is(err, syscall.EAGAIN) { // The kernel's backlog is full.
				time.Sleep(time.Millisecond)
				continue
			} else if err != nil {
				return err
			}
			b.T.Cleanup(func() { _ = conn.Close() })
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			conns = append(conns, conn)
		}
		return nil
	}))
	return conns
}

func TestMalformedMessagesAreRefusedAndApproveStillAnswers(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(5).ID
	const list = `{"op":"list"}`
	for message, want := range map[string]string{
		"\x00\xffgarbage\n":                      `"invalid"`,
		"null\n":                                 `"invalid"`,
		strings.Repeat("[", 50000) + "\n":        `"invalid"`,
		`{"op":"list","subject":"other"}` + "\n": `"invalid"`,
		list + list + "\n":                       `"invalid"`,
		`{"op":"li`:                              "incomplete",
		list + strings.Repeat(" ", wire.MaxMessage-len(list)) + "\n":   "8 MiB",
		list + strings.Repeat(" ", wire.MaxMessage-len(list)-1) + "\n": id,
	} {
		conn := dialBedAs(b, testbed.Agent, wire.AgentSocket, 1)[0]
		_, _ = io.WriteString(conn, message) // The broker may refuse before the end.
		if reply, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(reply, want) {
			t.Errorf("%.40q, %d bytes: got %.200q, %v; want %s", message, len(message), reply, err, want)
		}
	}
	b.Approve(id).Want(0)
	wantRefunded(b, "", 3000)
}

func TestThousandIdleConnectionsAreDroppedAndHoldUpNobodyElse(t *testing.T) {
	t.Parallel()
	for _, socket := range []string{wire.AgentSocket, wire.OperatorSocket} {
		t.Run(filepath.Base(socket), func(t *testing.T) {
			t.Parallel()
			b := testbed.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefundsBySecond)
			id := b.Refund("ch_1", "30").Want(5).ID
			idle := dialBedAs(b, testbed.Agent, socket, 1000)
			b.Approve(id).Want(0)
			refundAs(b, testbed.Agent2, "ch_2", "1").Want(0)
			for i, conn := range idle {
				if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
					t.Fatalf("connection %d is still open", i)
				}
			}
			b.Refund("ch_1", "2").Want(0)
			wantRefunded(b, "", 3300)
		})
	}
}

func TestRateLimitIsPerSubjectAndCannotFillTheLog(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds+testbed.OthersRefundsBySecond)
	b.Edit(b.Policy, "[subject.support]", "[subject.support]\nrequests_per_minute = 1")
	b.Start()
	b.Refund("ch_1", "1").Want(0)
	calls := b.Stripe.Calls("", "")
	for range 5 {
		b.Refund("ch_1", "2").Want(4, "rate_limited")
	}
	if more, logged := b.Stripe.Calls("", "")-calls, len(b.Records(audit.Deny)); more != 0 || logged != 1 {
		t.Fatalf("%d calls to Stripe and %d records while over the rate", more, logged)
	}
	refundAs(b, testbed.Agent2, "ch_2", "4").Want(0)
	wantRefunded(b, "", 500)
}

func TestStrangersCannotKeepASubjectsRefusalsOutOfTheLog(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	const tries = 300
	for _, as := range append(slices.Repeat([]testbed.Account{testbed.Stranger}, tries), testbed.Agent, testbed.Agent, testbed.Agent) {
		_ = testbed.OnThreadOf(as, func() error { return operator.Call(t.Context(), b.Public, operator.Message{Op: "queue"}, new(any)) })
	}
	bySubject := map[string]int{}
	for _, r := range b.Records(audit.Refuse) {
		bySubject[r.Subject]++
	}
	if bySubject["support"] != 3 || bySubject[""] == 0 || bySubject[""] == tries {
		t.Fatalf("refusals logged, by subject: %v", bySubject)
	}
}

func TestWithTheBrokerDownRequestExitsOneAndSaysSo(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Refund("ch_1", "1").Want(1, "broker_down", "cannot reach the broker")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		b.Start()
		b.Refund("ch_1", "1").Want(0)
		b.Stop(signal)
		b.Refund("ch_1", "2").Want(1, "broker_down", "cannot reach the broker")
	}
	wantRefunded(b, "", 100)
}
