package twilio

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf16"

	sdk "github.com/twilio/twilio-go/client"
	api "github.com/twilio/twilio-go/rest/api/v2010"
)

// MaxText is the greatest Length of a text.
const MaxText = 1600

var errBadText = fmt.Errorf("a text needs a sender, an E.164 number and 1 to %d characters", MaxText)

// Length counts characters as an SMS does, where most emoji take two.
func Length(text string) int { return len(utf16.Encode([]rune(text))) }

// Message is a text as Twilio holds it.
type Message struct {
	SID    string
	To     string
	Status string // such as queued, sent, delivered or undelivered
}

// CanSend reports whether there is a number to send texts from.
func (c *Client) CanSend() bool { return c.settings.From != "" }

// Send hands Twilio one text, which it drops if still queued after validFor.
// Twilio has no idempotency key for texts: a second call sends a second text.
func (c *Client) Send(ctx context.Context, to, text string, validFor time.Duration) (Message, error) {
	if !c.CanSend() || !IsPhone(to) || text == "" || Length(text) > MaxText {
		return Message{}, fmt.Errorf("%w: %w", ErrNotSent, errBadText)
	}
	params := new(api.CreateMessageParams).SetFrom(c.settings.From).SetTo(to).SetBody(text).
		SetValidityPeriod(int(validFor / time.Second))
	return message(call(ctx, c, func(h *sdk.RequestHandler) (*api.ApiV2010Message, error) {
		return api.NewApiService(h).CreateMessage(params)
	}))
}

// Fetch reads a text back.
func (c *Client) Fetch(ctx context.Context, sid string) (Message, error) {
	if !isMessageSID(sid) {
		return Message{}, errors.New("twilio: that is not a message SID")
	}
	m, err := message(call(ctx, c, func(h *sdk.RequestHandler) (*api.ApiV2010Message, error) {
		return api.NewApiService(h).FetchMessage(sid, nil)
	}))
	if err == nil && m.SID != sid {
		return Message{}, errStrangeReply
	}
	return m, err
}

func message(m *api.ApiV2010Message, err error) (Message, error) {
	if err != nil {
		return Message{}, err
	}
	if !isMessageSID(value(m.Sid)) || value(m.To) == "" {
		return Message{}, errStrangeReply
	}
	return Message{SID: *m.Sid, To: *m.To, Status: value(m.Status)}, nil
}

func isMessageSID(s string) bool { return isSID("SM", s) || isSID("MM", s) }
