package twilio

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"countersign/internal/monitor/approval"
)

// Trouble returns an error if the last describing text or the last code that this client sent
// could not be delivered, or was refused. The next of its kind to succeed clears it.
// It does no I/O, and its words are one line that holds no phone number.
func (c *Client) Trouble() error {
	codes, texts := c.codes.last(), c.texts.last()
	switch {
	case codes != nil && texts != nil:
		return fmt.Errorf("%w; and %w", codes, texts)
	case codes != nil:
		return codes
	}
	return texts
}

// trouble is how the last send of one kind ended.
type trouble struct {
	kind string

	mu  sync.Mutex
	err error
}

// note keeps a definite outcome. Twilio being busy or silent says nothing either way, and the broker tries again by itself.
func (t *trouble) note(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.err = nil
	case errors.Is(err, verifier.ErrUndeliverable):
		t.err = fmt.Errorf("the last %s to an approver failed at %s: %w", t.kind, time.Now().UTC().Format(time.RFC3339), err)
	}
}

func (t *trouble) last() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}
