// Package notice is the contract between the monitor and the services that tell approvers of requests.
package notice

import (
	"context"
	"errors"

	"countersign/pkg/policy"
)

// Notice tells one approver of one request. Text and Details may hold an agent's words. They are escaped for a
// terminal, but a service must still keep them from becoming markup, mentions, headers or previews of links.
type Notice struct {
	Service policy.Service
	To      string // the approver's address there
	Request string
	Subject string // who asked; "" for an administrator
	Title   string // short, in ASCII, and none of it the agent's
	Text    string // the summary, in one line
	Link    string // to the request's page; "" if there is no gateway. It grants nothing

	// For Slack, which has buttons.
	MayApprove bool   // the policy lets this approver approve it with one
	Details    string // the preview, if MayApprove; it says so if it is partial

	// To change an earlier notice in place of sending one.
	Ref     string
	Outcome string // what became of the request, in words. The notice then has no buttons
}

// Sender delivers notices.
type Sender interface {
	// Send returns a Ref if the service can change the notice later. A notice may arrive twice, which does no harm.
	Send(ctx context.Context, n Notice) (ref string, err error)
}

// ErrRefused means that trying again will not help, as with a wrong address or token.
var ErrRefused = errors.New("the service refused the notice")

// Button is one of a Slack message's.
type Button string

// The buttons that reach the broker.
const (
	Approve Button = "approve"
	Deny    Button = "deny"
	Stop    Button = "stop" // engages the switch for everyone
)

// Click is a press of a button, as Slack reports it. It carries no signature.
type Click struct {
	Team, User string
	Button     Button
	Request    string
	Channel    string // for the reply
}
