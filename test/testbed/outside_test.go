package testbed

import (
	"fmt"
	"testing"
)

func TestOutsideStopsAtAFailureAndRunsEveryCleanup(t *testing.T) {
	steps := ""
	err := Outside(func(t T) {
		t.Cleanup(func() { steps += "a" })
		t.Cleanup(func() { steps += "b"; t.Fatalf("second") })
		t.Fatalf("first")
		steps += "never"
	})
	if fmt.Sprint(err) != "first" || steps != "ba" {
		t.Errorf("%v, after %q", err, steps)
	}
	if err := Outside(func(t T) { t.Cleanup(func() { steps += "c" }) }); err != nil || steps != "bac" {
		t.Errorf("%v, after %q", err, steps)
	}
}
