package twilio

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"countersign/internal/worker/verifier"
)

// Trouble says whether the last code, and the last describing text, that this client sent could not be
// delivered or was refused. The next of its kind to succeed clears it. It does no I/O.
func (c *Client) Trouble() verifier.Trouble {
	return verifier.Trouble{Code: c.codes.last(), Text: c.texts.last()}
}

// trouble is how the last send of one kind ended.
type trouble struct {
	kind string

	mu      sync.Mutex
	message string
}

// record keeps a definite outcome. Twilio being busy or silent says nothing either way, and the broker tries again by itself.
func (t *trouble) record(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.message = ""
	case errors.Is(err, verifier.ErrUndeliverable):
		t.message = fmt.Sprintf("the last %s to an approver failed at %s: %v", t.kind, time.Now().UTC().Format(time.RFC3339), err)
	}
}

func (t *trouble) last() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.message
}
