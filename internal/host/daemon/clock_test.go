package daemon_test

import (
	"fmt"
	"testing"
	"time"

	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/testbed"
)

func TestMain(m *testing.M) { brokertest.Main(m) }

// clockTest runs a test twice: once the broker runs on when the clock is set back, and once it restarts.
func clockTest(t *testing.T, test func(b *brokertest.Broker, setBack func(to time.Duration))) {
	const keys = "per_day = \"100.00\"\nreusable_uses = 5\nreusable_for = \"1h\"\n"
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			b := brokertest.Start(t, testbed.People+testbed.Refunds+keys)
			test(b, func(to time.Duration) {
				b.As(brokertest.Oncall).Queue() // The broker has seen the later time.
				if restart {
					b.Stop()
					defer b.Start()
				}
				b.SetClock(to)
			})
		})
	}
}

func TestClockSetBackRefillsNoBudget(t *testing.T) {
	clockTest(t, func(b *brokertest.Broker, setBack func(time.Duration)) {
		b.As(brokertest.Support).WithKey("a").Refund("ch_1", "25").Want(client.Done)
		b.As(brokertest.Support).WithKey("b").Refund("ch_1", "25").Want(client.Done)
		setBack(-48 * time.Hour)
		b.As(brokertest.Support).WithKey("c").Refund("ch_1", "25").Want(client.Done)
		b.As(brokertest.Support).WithKey("d").Refund("ch_1", "25").Want(client.Done)
		b.Refund("ch_1", "0.01").WantRefused("over_budget")
		b.SetClock(23 * time.Hour) // What was spent under the wrong clock is not days old now.
		b.Refund("ch_1", "0.01").WantRefused("over_budget")
		b.WantRefunded(10000)
		b.SetClock(25 * time.Hour)
		b.Refund("ch_1", "0.01").Want(client.Done)
	})
}

func TestClockSetBackRevivesNoPendingRequest(t *testing.T) {
	clockTest(t, func(b *brokertest.Broker, setBack func(time.Duration)) {
		oncall := b.As(brokertest.Oncall)
		id := b.Refund("ch_1", "30").Want(client.Pending).ID
		code := oncall.Code(id)
		b.SetClock(61 * time.Minute)
		setBack(0)
		oncall.Enter(id, code).WantRefused("expired")
		b.WantRefunded(0)
		oncall.Approve(b.Refund("ch_1", "31").Want(client.Pending).ID).Want(client.Done)
		b.WantRefunded(3100)
	})
}

func TestClockSetBackRevivesNoReusableApproval(t *testing.T) {
	clockTest(t, func(b *brokertest.Broker, setBack func(time.Duration)) {
		oncall := b.As(brokertest.Oncall)
		id := b.Refund("ch_1", "30").Want(client.Pending).ID
		oncall.Code(id)
		oncall.SendReusableCode(id, 5, time.Hour).WantOK()
		oncall.Approve(id).Want(client.Done)
		b.Refund("ch_1", "29").Want(client.Done)
		b.SetClock(61 * time.Minute)
		setBack(0)
		b.Refund("ch_1", "28").Want(client.Pending)
		b.WantRefunded(5900)
	})
}
