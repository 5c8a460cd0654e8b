package twilio

import (
	"context"
	"errors"
	"fmt"
	"net/mail"
	"slices"
	"time"
	"unicode/utf16"

	"countersign/internal/text/address"

	sdk "github.com/twilio/twilio-go/client"
	api "github.com/twilio/twilio-go/rest/api/v2010"
)

// MaxText is the greatest Length of a text.
const MaxText = 1600

var errBadText = fmt.Errorf("a text needs a sender, an E.164 number and 1 to %d characters", MaxText)

// Length counts characters as an SMS does, where most emoji take two.
func Length(text string) int { return len(utf16.Encode([]rune(text))) }

// recentTexts of the greatest length still fit in one reply.
const recentTexts = 20

// Entries of Twilio's error dictionary, for texts that fail whoever they are for.
const (
	unverifiedTollFree = 30032
	unregistered10DLC  = 30034
)

// Message is a text as Twilio holds it.
type Message struct {
	SID       string
	To        string // as Twilio spells it
	Status    string // such as queued, sent, delivered or undelivered
	ErrorCode int    // why it was not delivered, or 0
	Created   time.Time
}

// Delivered reports whether the carrier says that the text has arrived.
func (m Message) Delivered() bool { return m.Status == "delivered" || m.Status == "read" }

// Undelivered reports whether the text will never arrive.
func (m Message) Undelivered() bool {
	return m.Status == "undelivered" || m.Status == "failed" || m.Status == "canceled"
}

// SenderBlocked reports whether the text failed because carriers do not accept the sender.
// It only chooses advice, since Twilio may change which code a failure gets.
func (m Message) SenderBlocked() bool {
	return m.Undelivered() && (m.ErrorCode == unregistered10DLC || m.ErrorCode == unverifiedTollFree)
}

// Failure says why a text is Undelivered, in words that follow "the text was".
func (m Message) Failure() string {
	switch m.ErrorCode {
	case 0:
		return "undelivered"
	case unregistered10DLC:
		return "undelivered (Twilio error 30034), because US carriers block a sender that is not registered for A2P 10DLC"
	case unverifiedTollFree:
		return "undelivered (Twilio error 30032), because carriers block a toll-free sender that is not verified, as they do a local one without A2P 10DLC"
	}
	return fmt.Sprintf("undelivered (Twilio error %d)", m.ErrorCode)
}

// CanSend reports whether there is a number to send texts from.
func (c *Client) CanSend() bool { return c.settings.From != "" }

// Send hands Twilio one text, which it drops if still queued after validFor.
// Twilio has no idempotency key for texts: a second call sends a second text.
func (c *Client) Send(ctx context.Context, to, text string, validFor time.Duration) (Message, error) {
	if !c.CanSend() || !address.IsPhone(to) || text == "" || Length(text) > MaxText {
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

// Recent returns the sender's last few texts, newest first.
func (c *Client) Recent(ctx context.Context) ([]Message, error) {
	params := new(api.ListMessageParams).SetFrom(c.settings.From).SetPageSize(recentTexts)
	page, err := call(ctx, c, func(h *sdk.RequestHandler) (*api.ListMessageResponse, error) {
		return api.NewApiService(h).PageMessage(params, "", "")
	})
	if err != nil {
		return nil, err
	}
	var recent []Message
	for i := range page.Messages {
		m, err := message(&page.Messages[i], nil)
		if err != nil {
			return nil, err
		}
		recent = append(recent, m)
	}
	slices.SortStableFunc(recent, func(a, b Message) int { return b.Created.Compare(a.Created) })
	return recent, nil
}

func message(m *api.ApiV2010Message, err error) (Message, error) {
	if err != nil {
		return Message{}, err
	}
	if !isMessageSID(value(m.Sid)) || value(m.To) == "" {
		return Message{}, errStrangeReply
	}
	// A text whose date cannot be read has been sent all the same.
	created, _ := mail.ParseDate(value(m.DateCreated))
	return Message{SID: *m.Sid, To: *m.To, Status: value(m.Status), ErrorCode: value(m.ErrorCode), Created: created}, nil
}

func isMessageSID(s string) bool { return isSID("SM", s) || isSID("MM", s) }
