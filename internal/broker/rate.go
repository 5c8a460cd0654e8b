package broker

import (
	"sync"
	"time"

	"countersign/internal/wire"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// defaultRate is the records a minute that refused operations may cause, and
// that all unknown accounts together may: one person can have many uids.
const defaultRate = 120

// share is whose part of the broker a connection uses.
type share struct {
	socket string
	uid    uint32
}

func (p *active) share(socket string, uid uint32) share {
	want := subject
	if socket == wire.OperatorSocket {
		want |= approver | launcher | admin // A subject is refused here, but strangers must not use up its records of that.
	}
	if p.roles(uid)&want == 0 {
		uid = policy.NoAccount
	}
	return share{socket, uid}
}

// rates keeps accounts from filling the log.
type rates struct {
	mu      sync.Mutex
	buckets map[share]*bucket
}

type bucket struct {
	tokens  float64
	filled  time.Time
	refusal *client.Answer // the recorded denial that stands for the rest of this minute's
	refused time.Time
}

// spend takes one of the account's requests a minute. If there is none it
// returns true, with the denial to repeat if one has been recorded lately.
func (r *rates) spend(p *active, socket string, uid uint32) (limited bool, earlier *client.Answer) {
	rate := float64(defaultRate)
	if s := p.SubjectOf(uid); s != nil && socket == wire.AgentSocket {
		rate = float64(s.RequestsPerMinute)
	}
	key, now := p.share(socket, uid), time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.buckets == nil {
		r.buckets = map[share]*bucket{}
	}
	b := r.buckets[key]
	if b == nil {
		b = &bucket{tokens: rate, filled: now}
		r.buckets[key] = b
	}
	if b.tokens, b.filled = min(rate, b.tokens+rate*now.Sub(b.filled).Minutes()), now; b.tokens >= 1 {
		b.tokens--
		return false, nil
	}
	if now.Sub(b.refused) < time.Minute {
		return true, b.refusal
	}
	return true, nil
}

// refused remembers a reply if it is a denial for going over the rate.
func (r *rates) refused(p *active, uid uint32, reply any) {
	if a, ok := reply.(client.Answer); ok && a.Reason == rateLimited {
		a.Repeat, a.Action = true, ""
		r.mu.Lock()
		defer r.mu.Unlock()
		if b := r.buckets[p.share(wire.AgentSocket, uid)]; b != nil {
			b.refusal, b.refused = &a, time.Now()
		}
	}
}
