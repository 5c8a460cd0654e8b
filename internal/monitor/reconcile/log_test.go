package reconcile

import (
	"testing"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/pkg/audit"
)

func TestNoTransactionHoldsMuchMoreThanABatch(t *testing.T) {
	l, err := ledger.Open(ledger.Options{StateDir: t.TempDir(), PublicDir: t.TempDir(), Create: true, Patience: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	const writes, recordsEach = 120, 3
	appended := map[*ledger.Tx]int{}
	log := logger{ledger: l}
	for range writes {
		err := log.add(func(tx *ledger.Tx) {
			for range recordsEach {
				tx.Append(audit.Record{Type: audit.Finding, Reason: Outside})
				appended[tx]++
			}
		})
		if err != nil || len(log.queue) > batch {
			t.Fatalf("%d writes are queued: %v", len(log.queue), err)
		}
	}
	if err := log.flush(); err != nil {
		t.Fatal(err)
	}
	total := 0
	for _, n := range appended {
		total += n
		if n >= batch+recordsEach {
			t.Errorf("one transaction appended %d records", n)
		}
	}
	if total != writes*recordsEach {
		t.Errorf("%d records were appended", total)
	}
}
