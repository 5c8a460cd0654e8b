package cli

import (
	"runtime"
	"testing"
)

func TestASmallHostGetsFourThreadsUnlessItsOwnerSaysOtherwise(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, c := range []struct {
		variable  string
		has, want int
	}{{"", 2, 4}, {"", 8, 8}, {"2", 2, 2}} {
		t.Setenv("GOMAXPROCS", c.variable)
		runtime.GOMAXPROCS(c.has)
		ShareProcessors()
		if got := runtime.GOMAXPROCS(0); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
