//go:build linux

package agents

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"countersign/test/testbed"
)

// The site ends its reply in good order when it sees the proxy close. That wins the race only now and then, so there are many streams.
func TestStreamThatIsCutNeverLooksWhole(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	endless(s)
	b := startBed(t, s.grant("all", "/**", `timeout = "300ms"`))
	in := enter(t, b, testbed.Agent)

	var cut, whole atomic.Int32
	stream := func() {
		res, err := in.open(http.MethodGet, s.URL+"/stream", nil)
		if err != nil {
			return
		}
		defer res.Body.Close()
		if res.StatusCode != http.StatusOK {
			return
		}
		if _, err := io.Copy(io.Discard, res.Body); err != nil {
			cut.Add(1)
		} else {
			whole.Add(1)
		}
	}
	var clients sync.WaitGroup
	for range 20 {
		clients.Go(func() {
			for range 15 {
				stream()
			}
		})
	}
	clients.Wait()
	if cut.Load() == 0 || whole.Load() > 0 {
		t.Fatalf("%d streams were seen to be cut, and %d looked whole", cut.Load(), whole.Load())
	}
}
