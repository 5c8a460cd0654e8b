package schedule

import (
	"context"
	"errors"
	"testing"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

func TestEachTurnHasOneKeyAndMissedTurnsAreOneFiring(t *testing.T) {
	now := time.Now()
	l, err := ledger.Open(ledger.Options{StateDir: t.TempDir(), PublicDir: t.TempDir(), Create: true, Clock: func() time.Time { return now }})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	err = l.Write(func(tx *ledger.Tx) error {
		for _, id := range []string{"kept", "canceled"} {
			stored.Put(tx, id, &schedule{ID: id, Every: time.Hour, Next: now.Add(time.Hour), Expires: now.Add(24 * time.Hour)})
		}
		_, err := Cancel(tx, "canceled", "admin", request.Peer{})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	keys, lost := map[string]bool{}, errors.New("the reply is lost")
	door := func(err error) Scheduler {
		return Scheduler{l, func(_ context.Context, _ policy.Caller, _ action.Call, key string) (client.Answer, error) {
			keys[key] = true
			return client.Answer{ID: key}, err
		}}
	}
	for _, step := range []struct {
		after time.Duration
		want  int
	}{{time.Minute, 0}, {time.Hour, 1}, {10 * time.Hour, 2}, {time.Hour, 3}, {24 * time.Hour, 3}} {
		now = now.Add(step.after)
		for _, s := range []Scheduler{door(lost), door(nil), door(nil)} {
			for _, id := range s.due() {
				if err := s.fire(t.Context(), id); err != nil && !errors.Is(err, lost) {
					t.Fatal(err)
				}
			}
		}
		if len(keys) != step.want {
			t.Fatalf("after %v more: %v, want %d", step.after, keys, step.want)
		}
	}
}
