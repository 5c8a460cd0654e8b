package twilio

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"countersign/internal/text/address"
	"countersign/internal/worker/verifier"
)

const (
	// descriptionLifetime is short because a description that arrived late would stand beside another request's code.
	descriptionLifetime = 2 * time.Minute

	// A text is read back this many times at most, after pauses that double: some 16 seconds in all.
	deliveryPolls = 6
	firstPause    = 250 * time.Millisecond
	// deliveryWait bounds the polling, so that the code can still be sent within the broker's time limit for this phone.
	deliveryWait = 20 * time.Second
)

var errNoReport = errors.New("no delivery report came for the text that describes the request, " +
	"so the phone may be off, or its carrier may send no reports (psd2 under [twilio] needs none)")

// Describe implements verifier.Verifier.
//
// Only Twilio's status "delivered" shows that a text has arrived. "Sent" means that a
// carrier has it, and a text that the carrier is about to block passes through that too.
func (c *Client) Describe(ctx context.Context, phone, text string, essential bool) error {
	if !c.CanSend() {
		return nil
	}
	// guard "approval: no code without its essential text"
	err := c.describe(ctx, phone, text, essential && !c.settings.PSD2)
	if err != nil && c.settings.PSD2 {
		// The code's own message shows the terms, and the code is bound to them.
		slog.Warn("the text that describes a request was not sent", "error", err)
		return nil
	}
	return err
}

func (c *Client) describe(ctx context.Context, phone, text string, wait bool) error {
	m, err := c.Send(ctx, phone, text, descriptionLifetime)
	switch {
	case err != nil:
		err = sendFailure(err)
	case !address.PhonesAlike(m.To, phone):
		err = errOtherPhone
	case wait:
		err = c.awaitDelivery(ctx, m)
	default:
		go c.watchDelivery(context.WithoutCancel(ctx), m)
		return nil
	}
	c.texts.record(err)
	return err
}

// watchDelivery polls a text that no code waits for, so that Trouble can report a failure. A missing report is not one.
func (c *Client) watchDelivery(ctx context.Context, m Message) {
	m, _ = c.pollDelivery(ctx, m)
	switch {
	case m.Delivered():
		c.texts.record(nil)
	case m.Undelivered():
		err := undelivered(m)
		slog.Warn("a code went out without its description", "error", err)
		c.texts.record(err)
	}
}

// awaitDelivery returns nil only if m has arrived.
func (c *Client) awaitDelivery(ctx context.Context, m Message) error {
	m, err := c.pollDelivery(ctx, m)
	switch {
	case m.Delivered():
		return nil
	case m.Undelivered():
		return undelivered(m)
	case deniedAccess(err):
		return fmt.Errorf("%w: the key must be allowed to read messages, to learn whether a text arrived: %w", verifier.ErrUndeliverable, err)
	case err != nil:
		return fmt.Errorf("the text that describes the request could not be read back: %w", err)
	}
	// Not an error to retry by itself: each try would cost the approver a text, and a carrier that sends no reports never will.
	// guard "approval: a text with no report has not arrived"
	return fmt.Errorf("%w: %w", verifier.ErrUndeliverable, errNoReport)
}

// pollDelivery fetches m until it is delivered or undelivered, or the attempts run out. It returns the last
// state that it saw, and the last attempt's error.
func (c *Client) pollDelivery(ctx context.Context, m Message) (Message, error) {
	ctx, cancel := context.WithTimeout(ctx, deliveryWait)
	defer cancel()
	var err error
	for attempt := range deliveryPolls {
		if m.Delivered() || m.Undelivered() || deniedAccess(err) {
			break
		}
		select {
		case <-ctx.Done():
			return m, ctx.Err()
		case <-time.After(c.firstPause << attempt):
		}
		var seen Message
		seen, err = c.Fetch(ctx, m.SID)
		if err == nil {
			m = seen
		}
	}
	return m, err
}

func undelivered(m Message) error {
	return fmt.Errorf("%w: the text that describes the request was %s", verifier.ErrUndeliverable, m.Failure())
}
