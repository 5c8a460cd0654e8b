package slots

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWaitThatEndsGivesBackTheSubjectsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool Pool
		acquire := func(subject string) (func(), error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return pool.Acquire(ctx, subject, Limits{Total: 1, PerSubject: 1})
		}
		release, err := acquire("first")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := acquire("second"); err == nil {
			t.Fatal("a full pool gave a slot")
		}
		release()
		if _, err := acquire("second"); err != nil {
			t.Fatalf("the free slot was not given: %v", err)
		}
	})
}
