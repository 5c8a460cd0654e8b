package e2e

import (
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/internal/host/disk"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestSmallRefundRunsAndLargeOneWaitsForACode(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Refund("ch_1", "25.00").Want(0, `"effect":"confirmed"`)
	held := b.Refund("ch_1", "25.01").Want(5, `"status":"pending"`)
	if got := b.Stripe.Refunded("ch_1"); got != 2500 {
		t.Fatalf("refunded %d before the approval", got)
	}
	b.Approve(held.ID).Want(0, `"effect":"confirmed"`)
	if got := b.Stripe.Refunded("ch_1"); got != 5001 {
		t.Fatalf("refunded %d after the approval", got)
	}
	b.Export()
}

func wantRefunded(b *testbed.Bed, charge string, minor int64) {
	b.T.Helper()
	if got := b.Stripe.Refunded(charge); got != minor {
		b.T.Fatalf("Stripe refunded %d of %q, want %d", got, charge, minor)
	}
}

func refundAs(b *testbed.Bed, as testbed.Account, charge, amount string, more ...string) testbed.Result {
	return b.Run(as, "request", append([]string{"--json", "stripe.refund", "--charge", charge, "--amount", amount, "--currency", "USD"}, more...)...)
}

// refundsForOther is testbed.Refunds for the second subject and approver.
var refundsForOther = strings.NewReplacer(`"refunds"`, `"others"`, `"support"`, `"other"`, `"oncall"`, `"second"`).Replace(testbed.Refunds)

// tallyAtOnce runs n commands together, and counts them by exit code.
func tallyAtOnce(n int, run func(i int) testbed.Result) map[int]int {
	exits := make(chan int)
	for i := range n {
		go func() { exits <- run(i).Exit }()
	}
	tally := map[int]int{}
	for range n {
		tally[<-exits]++
	}
	return tally
}

// alterStoppedLedger stops the broker, and runs a statement on its ledger.
func alterStoppedLedger(b *testbed.Bed, statement string, args ...any) {
	b.T.Helper()
	b.Stop(syscall.SIGTERM)
	db, err := sql.Open("sqlite", disk.SQLiteName(filepath.Join(b.State, "ledger.db"), "rw"))
	b.Must(err)
	_, err = db.Exec(statement, args...)
	b.Must(errors.Join(err, db.Close()))
}

// restartLater has time pass for the broker, whose clock never reads less than its ledger's, and for Twilio.
func restartLater(b *testbed.Bed, d time.Duration) {
	b.T.Helper()
	alterStoppedLedger(b, `UPDATE head SET clock = clock + $1`, d.Milliseconds())
	b.Twilio.Advance(d)
	b.Start()
}

func TestChargeIsFetchedBeforeTheAmountIsJudged(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Stripe.AddCharge("ch_yen", 50000, "jpy")
	b.Stripe.AddCharge("ch_small", 3000, "usd")
	b.Refund("ch_yen", "10").Want(4, "currency_mismatch")
	b.Request("stripe.refund", "--charge", "ch_yen", "--amount", "10", "--currency", "JPY").Want(4, "no_grant")
	b.Refund("ch_small", "30.01").Want(4, "exceeds_refundable")
	b.Refund("ch_absent", "30").Want(4)
	b.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Method: "GET", Times: -1})
	b.Refund("ch_small", "10").Want(6, "provider_unavailable")
	b.Stripe.ClearFaults()
	if posts, texts := b.Stripe.Calls("POST", ""), b.Twilio.Texts(""); posts != 0 || len(texts) != 0 {
		t.Fatalf("%d posts to Stripe, and texts %v", posts, texts)
	}
	b.Refund("ch_small", "10").Want(0)
	wantRefunded(b, "", 1000)
}

func TestRefundIsConfirmedOnlyOnceReadBack(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Method: "GET", Path: "/v1/refunds/*", Times: -1})
	id := b.Refund("ch_1", "10").Want(0, `"effect":"unconfirmed"`).ID
	b.Stripe.ClearFaults()
	b.Eventually("it is read back", func() bool { return b.Request("status", id).Effect == client.Confirmed })
	wantRefunded(b, "", 1000)
}

func TestOnlyAPlainPositiveDecimalIsAnAmount(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	for _, amount := range []string{"1,000", "-5", "+5", "0", "1.005", "1e1", "0x10", "$5", "NaN", "", "99999999999999999999"} {
		b.Refund("ch_1", amount).Want(2, "amount")
	}
	b.Refund("ch_1", "1", "--amount", "2").Want(2)
	b.Refund("ch_1", "19.99").Want(0)
	wantRefunded(b, "", 1999)
}

func TestRepeatReturnsTheEarlierRequestForTenMinutes(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	if got := tallyAtOnce(10, func(int) testbed.Result { return b.Refund("ch_1", "5") }); got[0] != 10 {
		t.Fatalf("exits: %v", got)
	}
	b.Refund("ch_1", "5.00", "--reason", "other words").Want(0, `"repeat":true`)
	held := b.Refund("ch_2", "100").Want(5).ID
	restartLater(b, 8*time.Minute)
	b.Refund("ch_1", "5").Want(0, `"repeat":true`)
	wantRefunded(b, "", 500)
	restartLater(b, 3*time.Minute)
	b.Refund("ch_2", "100").Want(5, held)
	b.Refund("ch_1", "5").Want(0)
	wantRefunded(b, "", 1000)
}

func TestKeyNamesOneRequestOfOneSubject(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+refundsForOther)
	id := b.Refund("ch_1", "5", "--key", "a").Want(0).ID
	restartLater(b, time.Hour)
	b.Refund("ch_1", "5", "--key", "a").Want(0, id)
	b.Refund("ch_1", "6", "--key", "a").Want(4, "key_reused")
	wantRefunded(b, "", 500)
	b.Refund("ch_1", "5", "--key", "b").Want(0)
	refundAs(b, testbed.Agent2, "ch_1", "5", "--key", "a").Want(0)
	wantRefunded(b, "", 1500)
}
