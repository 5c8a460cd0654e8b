// Package notices tells approvers of requests, through Slack, ntfy, SMS and email, and brings
// a Slack message up to date when its request ends. A notice grants nothing.
package notices

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/text/display"
	"countersign/internal/worker/notice"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

const (
	sendWithin = 20 * time.Second
	// leaseFor is how long an entry is left to the broker that took it. If that one dies, the notice is sent again.
	leaseFor = 3 * sendWithin
)

// retries holds the pause before each further try.
var retries = []time.Duration{5 * time.Second, 30 * time.Second, 2 * time.Minute}

// Outbox is an approval.Courier, whose addresses are the services.
type Outbox struct {
	Ledger  *ledger.Ledger
	Senders map[policy.Service]notice.Sender // those that are set up
	Origin  string                           // of the page, or ""

	mu     sync.Mutex
	faults map[policy.Service]fault
}

// fault is the failure of a service's latest notice.
type fault struct {
	err error
	at  time.Time
}

// entry is a notice to send, or with a Ref one to bring up to date.
type entry struct {
	Request  string `json:"request"`
	Approver string `json:"approver,omitempty"`
	Ref      string `json:"ref,omitempty"`
	Tries    int    `json:"tries,omitempty"`
	Delayed  bool   `json:"delayed,omitempty"` // it has had to wait for its approver's texts_per_hour
}

func queueOf(s policy.Service) ledger.Queue[entry] { return ledger.Queue[entry]("notice " + s) }

// Ask implements approval.Courier.
func (*Outbox) Ask(tx *ledger.Tx, r *request.Request, a *policy.Approver) {
	for _, service := range slices.Sorted(maps.Keys(a.Notify())) {
		queueOf(service).Push(tx, tx.Now, entry{Request: r.ID, Approver: a.Name})
	}
}

// Due implements approval.Courier.
func (o *Outbox) Due(tx *ledger.ReadTx, _ *policy.Policy, _ int64) (services []string) {
	for service := range o.Senders {
		if len(queueOf(service).Due(tx, 1)) > 0 || service == policy.ViaSlack && len(ledger.Ended.Due(tx, 1)) > 0 {
			services = append(services, string(service))
		}
	}
	return services
}

// Withdraw implements approval.Courier. It queues an update of each post whose request has ended.
func (o *Outbox) Withdraw(ctx context.Context, _ *policy.Policy, _ int64, service string) error {
	if policy.Service(service) != policy.ViaSlack {
		return nil
	}
	return o.Ledger.InSteps(ctx, func(tx *ledger.Tx) (more bool) {
		ended := ledger.Ended.Due(tx, 16)
		for _, e := range ended {
			ledger.Ended.Remove(tx, e)
			if r := tx.Find(e.Work); r != nil {
				for _, post := range r.Posts {
					queueOf(post.Service).Push(tx, tx.Now, entry{Request: r.ID, Ref: post.Ref})
				}
			}
		}
		return len(ended) > 0
	})
}

// OfferNext implements approval.Courier.
func (o *Outbox) OfferNext(ctx context.Context, pol *policy.Policy, version int64, address string) error {
	service := policy.Service(address)
	var leased ledger.Queued[entry]
	var n *notice.Notice
	err := o.Ledger.Write(func(tx *ledger.Tx) error {
		if tx.Policy == version { // Otherwise the approvers may be others by now.
			leased, n = o.takeNext(tx, pol, service)
		}
		return nil
	})
	if err != nil || n == nil {
		return err
	}
	sending, cancel := context.WithTimeout(ctx, sendWithin)
	defer cancel()
	ref, failure := o.Senders[service].Send(sending, *n)
	o.noteFault(service, failure)
	return o.Ledger.Write(func(tx *ledger.Tx) error {
		queueOf(service).Remove(tx, leased)
		record(tx, service, leased.Work, ref, failure)
		return nil
	})
}

// takeNext leases the first entry that is still wanted, and drops a few that are not.
func (o *Outbox) takeNext(tx *ledger.Tx, pol *policy.Policy, service policy.Service) (ledger.Queued[entry], *notice.Notice) {
	queue := queueOf(service)
	for _, due := range queue.Due(tx, 16) {
		queue.Remove(tx, due)
		n := o.compose(tx.ReadTx, pol, service, due.Work)
		if n == nil {
			continue
		}
		now := countOrDelay(tx, pol, n, due.Work)
		if now {
			return queue.Push(tx, tx.Now.Add(leaseFor), due.Work), n
		}
	}
	return ledger.Queued[entry]{}, nil
}

// record notes how a try went, and sets another if that could help.
func record(tx *ledger.Tx, service policy.Service, e entry, ref string, failure error) {
	if failure != nil && !errors.Is(failure, notice.ErrRefused) && e.Tries < len(retries) {
		again := e
		again.Tries++
		queueOf(service).Push(tx, tx.Now.Add(retries[e.Tries]), again)
	}
	r := tx.Find(e.Request)
	if r == nil || e.Ref != "" {
		return
	}
	if failure == nil && ref != "" {
		r.Posts = append(r.Posts, request.Post{Service: service, Ref: ref})
	}
	if r.Status != request.Pending { // It moved on while the notice was on its way.
		tx.Postpone(r, r.Due)
		if r.Posts != nil {
			ledger.Ended.Push(tx, tx.Now, r.ID)
		}
		return
	}
	reason := approval.Sent
	if failure != nil {
		reason = approval.Undeliverable
	}
	if failure != nil && e.Tries == 0 {
		approval.AskAnother(tx, r)
	}
	tx.Move(r, request.Pending, audit.Record{Type: audit.Notice, Reason: reason, By: e.Approver, Detail: map[string]string{"via": string(service)}})
}

func (o *Outbox) noteFault(service policy.Service, err error) {
	if err != nil {
		slog.Warn("a notice was not sent", "via", service, "error", err)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.faults == nil {
		o.faults = map[policy.Service]fault{}
	}
	o.faults[service] = fault{err, time.Now()}
}

// Warnings names each service whose latest notice, within the last hour, failed.
func (o *Outbox) Warnings() (warnings []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, service := range policy.Services() {
		if f := o.faults[service]; f.err != nil && time.Since(f.at) < time.Hour {
			warnings = append(warnings, fmt.Sprintf("the last notice through %s was not sent (%s); check its settings and the approver's address",
				service, display.Cut(display.Line(f.err.Error()), 200)))
		}
	}
	return warnings
}
