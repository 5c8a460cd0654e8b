package monitor

import (
	"context"
	"math"
	"sync"
	"time"

	"countersign/internal/monitor/identity"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

const (
	// defaultRate is the records a minute that refused operations may cause, and
	// that all unknown accounts together may: one person can have many uids.
	defaultRate = 120
	// defaultOperations is the operations a minute of all unknown accounts together.
	defaultOperations = 6000

	// A subject has at most maxInspections calls inspected on this host at once. A further one waits for slotWithin.
	maxInspections = 4
	slotWithin     = 10 * time.Second
	// freeWork is how much of each call's work is not counted, since the rate of requests bounds that.
	freeWork = 10 * time.Millisecond
)

// spentAllowance returns which of the allowances that the ledger counts keeps a subject from a new request, or "".
func (b *Broker) spentAllowance(s *policy.Subject, share ledger.Share, spec action.Spec) (reason reasons.Reason) {
	switch {
	case b.overBytes(s, share):
		return reasons.TooMuchStored
	// guard "shares: max_unknown"
	case share.Unknown >= s.MaxUnknown && !spec.Read: // A lost read fails, so it adds none.
		return reasons.TooManyUnknown
	}
	return ""
}

// overBytes reports whether a subject has stored all that it may.
func (b *Broker) overBytes(s *policy.Subject, share ledger.Share) bool {
	// guard "shares: max_stored"
	// guard "shares: bytes_per_day"
	return s != nil && (share.Stored >= s.MaxStored || share.Written >= s.BytesPerDay || b.ledger.CrowdsDisk(share))
}

// maxStored returns a subject's allowance of bulk. An administrator's request has no subject, and no such limit.
func (p *active) maxStored(subject string) int64 {
	if s := p.Subjects[subject]; s != nil {
		return s.MaxStored
	}
	return math.MaxInt64
}

// share is whose rate limits and slots a connection counts against.
type share struct {
	socket string
	peer   request.Peer
}

func shareOf(from identity.Identity, socket string) share {
	known := subject
	if socket != wire.AgentSocket {
		known |= approver | launcher | admin | gateway // A subject is refused here too, but has its own rate, so that unknown accounts cannot keep its refusals out of the log.
	}
	if !from.Has(known) {
		return share{socket, identity.Strangers}
	}
	return share{socket, request.Peer{UID: from.UID, Holder: from.Holder}} // All the tokens of a holder are one.
}

// allowances holds those that this process counts in memory: rates, and work.
type allowances struct {
	mu          sync.Mutex
	records     map[share]*bucket
	operations  map[share]*bucket
	work        map[string]*bucket       // seconds, by subject
	inspections map[string]chan struct{} // by subject
	refusals    map[[2]string]refusal    // by subject and reason
}

func newAllowances() *allowances {
	return &allowances{
		records: map[share]*bucket{}, operations: map[share]*bucket{}, work: map[string]*bucket{},
		inspections: map[string]chan struct{}{}, refusals: map[[2]string]refusal{},
	}
}

// bucket is a token bucket that holds a minute's worth. A cost that is known only afterwards can leave it in debt.
type bucket struct {
	tokens float64
	filled time.Time
}

// fill returns a key's bucket, topped up for the time that has passed.
func fill[K comparable](buckets map[K]*bucket, key K, perMinute float64) *bucket {
	now := time.Now()
	b := buckets[key]
	if b == nil {
		b = &bucket{tokens: perMinute, filled: now}
		buckets[key] = b
	}
	b.tokens = min(perMinute, b.tokens+perMinute*now.Sub(b.filled).Minutes())
	b.filled = now
	return b
}

// spendRecord takes one of the records a minute that an account may cause, and reports whether there was one.
func (a *allowances) spendRecord(from identity.Identity, socket string) bool {
	rate := float64(defaultRate)
	if s := from.Subject; s != nil && socket == wire.AgentSocket {
		rate = float64(s.RequestsPerMinute)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	b := fill(a.records, shareOf(from, socket), rate)
	if b.tokens < 1 {
		return false
	}
	b.tokens--
	return true
}

// operationRate returns how many operations a minute an account may make. Operators, who are not agents, have no limit.
func operationRate(from identity.Identity, socket string) (rate float64, limited bool) {
	isOperator := from.Has(admin) || from.Has(approver|launcher) && !from.Has(subject)
	if socket != wire.AgentSocket && isOperator && from.Holder == "" {
		return 0, false
	}
	if s := from.Subject; s != nil {
		return float64(s.OperationsPerMinute), true
	}
	return defaultOperations, true
}

// spendOperations takes n of an account's operations, or refuses if it does not have them. With 0 it refuses only an account whose bucket is in debt.
func (a *allowances) spendOperations(from identity.Identity, socket string, n float64) error {
	rate, limited := operationRate(from, socket)
	if !limited {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	b := fill(a.operations, shareOf(from, socket), rate)
	// guard "shares: operations_per_minute"
	if b.tokens >= n {
		b.tokens -= n
		return nil
	}
	e := wire.Errorf(reasons.RateLimited, "this account has made too many operations, or sent and received too much, so nothing was done; slow down and try again")
	e.RetryAt = time.Now().Add(time.Duration((n - b.tokens) / rate * float64(time.Minute))).UTC()
	return e
}

// chargeBytes counts each smallMessage of a message and its reply as one more operation.
func (a *allowances) chargeBytes(from identity.Identity, socket string, bytes int) {
	if bytes < smallMessage {
		return
	}
	if rate, limited := operationRate(from, socket); limited {
		a.mu.Lock()
		defer a.mu.Unlock()
		fill(a.operations, shareOf(from, socket), rate).tokens -= float64(bytes / smallMessage)
	}
}

// beginWork waits until fewer than maxInspections of a subject's calls are being inspected. It fails at once if the subject has used up its work.
func (a *allowances) beginWork(ctx context.Context, s *policy.Subject) (release func(), ok bool) {
	if !a.hasWork(s) {
		return nil, false
	}
	a.mu.Lock()
	if a.inspections[s.Name] == nil {
		a.inspections[s.Name] = make(chan struct{}, maxInspections)
	}
	slot := a.inspections[s.Name]
	a.mu.Unlock()

	select {
	case slot <- struct{}{}:
	case <-ctx.Done():
		return nil, false
	case <-time.After(slotWithin):
		return nil, false
	}
	if !a.hasWork(s) { // Those that it waited for may have used it up.
		<-slot
		return nil, false
	}
	return func() { <-slot }, true
}

func (a *allowances) hasWork(s *policy.Subject) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return fill(a.work, s.Name, s.WorkPerMinute.Seconds()).tokens > 0
}

// chargeWork counts the time spent on a call that was then not claimed.
func (a *allowances) chargeWork(s *policy.Subject, work time.Duration) {
	// guard "shares: work_per_minute"
	if s == nil || work <= freeWork {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	fill(a.work, s.Name, s.WorkPerMinute.Seconds()).tokens -= (work - freeWork).Seconds()
}
