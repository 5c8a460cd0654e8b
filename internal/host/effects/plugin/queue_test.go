package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
)

func TestOneSubjectsTrialsWaitOnlyBehindItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queue trialQueue
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		started := make(chan string, 100)
		ask := func(subject string) {
			if _, err := queue.acquire(ctx, subject); err == nil {
				started <- subject
			}
		}
		for range 50 {
			go ask("greedy")
		}
		synctest.Wait()
		if len(started) != 1 {
			t.Fatalf("one subject has %d trials", len(started))
		}
		for i := range 2 * maxTrials {
			go ask(fmt.Sprint("other", i))
		}
		synctest.Wait()
		if len(started) != maxTrials {
			t.Fatalf("%d trials run", len(started))
		}
	})
}

// endsAfter is a context that ends once it has been asked so many times.
type endsAfter struct {
	context.Context
	left int
}

func (c *endsAfter) Err() error {
	c.left--
	if c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestCopyingStopsInTheMiddleOfAFile(t *testing.T) {
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		t.Skip("plugins need Linux")
	}
	const size = 16 << 20
	dir, into := t.TempDir(), t.TempDir()
	if err := errors.Join(os.WriteFile(dir+"/big", nil, 0o600), os.Truncate(dir+"/big", size)); err != nil {
		t.Fatal(err)
	}
	_, err := hashTree(&endsAfter{t.Context(), 10}, dir, into)
	copied, _ := os.ReadFile(into + "/big")
	if !errors.Is(err, context.Canceled) || len(copied) == 0 || len(copied) == size {
		t.Fatalf("it copied %d bytes: %v", len(copied), err)
	}
}
