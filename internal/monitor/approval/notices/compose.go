package notices

import (
	"cmp"
	"fmt"
	"strings"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/relay"
	"countersign/internal/text/display"
	"countersign/internal/worker/notice"
	"countersign/pkg/policy"
)

const (
	maxSummary = 300  // bytes, so that a text stays a few segments
	maxDetails = 2500 // bytes, within one of Slack's sections
)

// compose returns the notice for an entry, or nil if it is no longer wanted.
func (o *Outbox) compose(tx *ledger.ReadTx, pol *policy.Policy, service policy.Service, e entry) *notice.Notice {
	if tx.Find(e.Request) == nil {
		return nil
	}
	r := tx.Request(e.Request)
	n := &notice.Notice{
		Service: service, Request: r.ID, Subject: r.Subject, Title: "Countersign: request " + r.ID,
		Text: cmp.Or(r.Subject, "an administrator") + " asks to " + display.Cut(display.Line(r.Summary), maxSummary),
	}
	if o.Origin != "" {
		n.Link = o.Origin + relay.RequestPath + r.ID
	}
	if e.Ref != "" {
		n.Ref, n.Outcome = e.Ref, approval.Outcome(r)
		return n
	}

	a := pol.Approvers[e.Approver]
	if a == nil || a.Notify()[service] == "" || approval.Pending(tx, r) != nil || approval.VoteOf(r, a) != nil {
		return nil
	}
	n.To = a.Notify()[service]
	n.Title += " needs your approval"
	if r.Body != nil && len(r.Body.Untraced) > 0 {
		n.Text = "CAUTION, with values from nowhere trusted: " + n.Text
	}
	n.MayApprove = service == policy.ViaSlack && approval.Allows(r, a, policy.Slack)
	if n.MayApprove {
		n.Details = details(tx, r)
	}
	return n
}

// details returns as much of a request's preview as a message can hold, and says so if that is not all.
func details(tx *ledger.ReadTx, r *request.Request) string {
	const partial = "PARTIAL: this is not the whole effect. Read it on the page, or with 'countersign-approve show'.\n"
	if r.Body == nil || r.Body.Plan == nil || r.BulkyArgs != "" {
		return partial
	}
	var lines []string
	for _, value := range r.Body.Untraced {
		lines = append(lines, "FROM NOWHERE TRUSTED: "+display.Line(value))
	}
	for _, f := range approval.Preview(tx, r) {
		lines = append(lines, display.Line(fmt.Sprintf("%s: %s", f.Label, f.Value)))
	}
	text := strings.Join(lines, "\n")
	if len(text) > maxDetails {
		return partial + display.Cut(text, maxDetails)
	}
	return text
}
