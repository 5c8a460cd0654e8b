package monitor_test

import (
	"testing"

	"countersign/internal/request/operator"
	"countersign/pkg/client"
	"countersign/test/brokertest"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestKillVoidsPendingsAndCancelsTheirCodes(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "30").Want(client.Pending).ID
	code := b.As(brokertest.Oncall).Code(id)
	b.As(brokertest.Oncall).Kill(brokertest.Everyone).WantOK()
	b.As(brokertest.Support).Status(id).WantRefused("killed")
	b.As(brokertest.Oncall).Enter(id, code).WantRefused("killed")
	b.Eventually("the code is canceled", func() bool { return len(b.Twilio.Pending(testbed.Phone)) == 0 })
	b.As(brokertest.Oncall).Operate(operator.Message{Op: "resume"}).WantRefused("invalid") // No socket can clear a switch.
	b.Resume(brokertest.Everyone)
	b.As(brokertest.Oncall).Enter(id, code).WantRefused("killed")
	b.Refund("ch_1", "1").Want(client.Done)
	b.WantRefunded(100)
}

func TestKillStopsARequestThatIsOnItsWayToTheClaim(t *testing.T) {
	t.Parallel()
	for _, approved := range []bool{false, true} {
		b := brokertest.Start(t, testbed.People+testbed.Refunds)
		run := func() brokertest.Reply { return b.Refund("ch_1", "1") }
		if approved {
			id := b.Refund("ch_1", "30").Want(client.Pending).ID
			code := b.As(brokertest.Oncall).Code(id)
			run = func() brokertest.Reply { return b.As(brokertest.Oncall).Enter(id, code) }
		}
		fetch, result := b.Stripe.Arm(simulator.Fault{Kind: simulator.HoldBefore, Method: "GET"}), make(chan brokertest.Reply, 1)
		go func() { result <- run() }()
		select {
		case <-fetch.Reached():
		case r := <-result:
			t.Fatalf("it ended without fetching the charge: %s", r.JSON)
		}
		b.Kill(brokertest.Everyone)
		fetch.Release()
		(<-result).WantRefused("killed")
		b.Stop()
		b.WantRefunded(0)
	}
}

func TestSubjectsSwitchStopsOnlyThatSubject(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds+testbed.OthersRefundsBySecond)
	mine, theirs := b.Refund("ch_1", "30").Want(client.Pending).ID, b.As(brokertest.Other).Refund("ch_2", "30").Want(client.Pending).ID
	b.As(brokertest.Admin).Kill("nobody").WantRefused("invalid").Says("nothing was stopped")
	b.Kill("support")
	b.As(brokertest.Support).Status(mine).WantRefused("killed")
	b.As(brokertest.Other).Status(theirs).Want(client.Pending)
	b.Kill(brokertest.Everyone)
	b.As(brokertest.Other).Refund("ch_2", "1").WantRefused("killed")
	b.Resume(brokertest.Everyone)
	b.As(brokertest.Other).Refund("ch_2", "1").Want(client.Done)
	b.Refund("ch_1", "2").WantRefused("killed")
	b.WantRefunded(100)
	b.Resume("support")
	b.Refund("ch_1", "2").Want(client.Done)
}

func TestSlowFactsDelayNobodyAndCannotOutrunKill(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, testbed.People+testbed.Refunds)
	held := b.Stripe.Arm(simulator.Fault{Kind: simulator.HoldBefore, Method: "GET", Path: "/v1/charges/ch_1"})
	slow := make(chan brokertest.Reply, 1)
	go func() { slow <- b.Refund("ch_1", "10.00") }()
	b.AwaitFault(held)
	b.Refund("ch_2", "1.00").Want(client.Done)
	b.As(brokertest.Oncall).Kill(brokertest.Everyone).WantOK()
	held.Release()
	(<-slow).WantRefused("killed")
	wantRefundTraffic(b, 1, 100)
}
