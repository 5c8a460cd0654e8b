package e2e

import (
	"database/sql"
	"errors"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"countersign/internal/host/disk"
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
