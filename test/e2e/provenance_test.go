package e2e

import (
	"slices"
	"strconv"
	"testing"

	"countersign/test/testbed"
)

func TestValuesFromUntrustedTextAreDenied(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	run := openHelpdeskRun(b, "Refund order 1001 and point to https://shop.example/returns.")
	run.refund("ch_1", "40.00").Want(4, "untrusted_argument")
	origin := run.read("order/1001").Want(0, "Refund ch_2").Origin
	if origin.Source != "record.read order/1001" || !slices.Equal(origin.Trusted, []string{"charge", "total", "email"}) ||
		!slices.Equal(origin.Handles, []string{"card", "email"}) {
		t.Errorf("the origin is %+v", origin)
	}
	email := run.fields("order/1001")["email"]
	for _, refused := range []testbed.Result{
		run.read("order/1002"), run.read("order/100"), run.refund("ch_2", "40.00"), run.refund("ch_1", "40.01"),
		run.send("second.buyer@customers.example", "Hello"), run.send(email, "See other.example/pay"), run.send(email, "Call +1 555 555 0177"),
	} {
		refused.Want(4, "untrusted_argument")
	}
	run.refund("ch_1", "40.00").Want(0)
	run.send(email, "Refunded 40.00. See https://shop.example/returns.").Want(0)
	if len(b.Stripe.Refunds()) != 1 || b.Stripe.Refunded("ch_1") != 4000 || len(b.SMTP.Emails()) != 1 {
		t.Fatalf("the providers have %+v and %+v", b.Stripe.Refunds(), b.SMTP.Emails())
	}
}

func TestOnlyATraceableFetchGivesTrustAndOnlyToItsRun(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t, "reads", `bounded = ["resource"]`)
	run := openHelpdeskRun(b, "Refund order 1001")
	if origin := run.read("order/1002").Want(0).Origin; len(origin.Trusted) > 0 {
		t.Errorf("the origin is %+v", origin)
	}
	other := openHelpdeskRun(b, "Refund order 1002")
	other.read("order/1002").Want(0)
	run.refund("ch_2", "5.00").Want(4, "untrusted_argument")
	other.refund("ch_2", "6.00").Want(0)
	wantRefunded(b, "ch_2", 600)
}

func TestTotalCannotBeDrawnTwice(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	run := openHelpdeskRun(b, "Refund order 1001 its $40.00, and order 1002")
	run.read("order/1001").Want(0)
	exits := tallyAtOnce(6, func(i int) testbed.Result { return run.refund("ch_1", "20.00", "--key", strconv.Itoa(i)) })
	run.refund("ch_1", "40.00").Want(4, "untrusted_argument")
	if wantRefunded(b, "ch_1", 4000); exits[0] != 2 || exits[4] != 4 {
		t.Errorf("exits: %v", exits)
	}

	run.read("order/1002").Want(0)
	first := run.refund("ch_2", "200.00").Want(5)
	run.refund("ch_2", "200.00", "--key", "while it waits").Want(4, "untrusted_argument")
	run.ask("cancel", first.ID)
	b.Approve(run.refund("ch_2", "200.00", "--key", "in its place").Want(5).ID).Want(0)
	run.refund("ch_2", "100.01").Want(4, "untrusted_argument")
	run.refund("ch_2", "100.00").Want(0)
	wantRefunded(b, "ch_2", 30000)
}

func TestOnUntrustedApproveAsksAPersonAndMarksTheValues(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t, "refunds", "on_untrusted = \"approve\"\nmax_amount = \"50.00\"")
	run := openHelpdeskRun(b, "Refund order 1001")
	run.read("order/1001").Want(0)
	run.refund("ch_1", "5.00").Want(0)
	run.refund("ch_2", "50.01").Want(4, "over_max_amount")
	pending := run.refund("ch_2", "7.00").Want(5)
	b.Run(testbed.Operator, "approve", "show", pending.ID).Want(0, "FROM NOWHERE TRUSTED", "charge: ch_2", "amount: 7.00 USD", "Refund order 1001")
	wantRefunded(b, "ch_2", 0)
	b.Approve(pending.ID).Want(0)
	wantRefunded(b, "ch_2", 700)
}
