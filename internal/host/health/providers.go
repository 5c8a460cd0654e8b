package health

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"countersign/internal/worker/verifier"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

const (
	inARow = 3 // failures that are more than a blip

	// A broker that has been taken out of service gets no request that could clear its problem.
	forgetAfter = 5 * time.Minute

	// After one failed code, each request that waits for that phone gets a record with the same reason, though nothing is tried.
	codesApart = 25 * time.Second
)

// Providers learns from this broker's own records how its calls to providers fare. The zero value is ready.
type Providers struct {
	mu      sync.Mutex
	lookups streak            // in Stripe, before a decision
	codes   streak            // sent through Twilio
	effects map[string]streak // by action
}

// streak is the failures since the last success.
type streak struct {
	count  int
	reason string
	last   time.Time
}

func (s streak) length() int {
	if time.Since(s.last) > forgetAfter {
		return 0
	}
	return s.count
}

func (s streak) extended(reason string) streak { return streak{s.length() + 1, reason, time.Now()} }

// Note takes a record that was just committed. It never waits for I/O.
func (p *Providers) Note(r audit.Record) {
	spec, _ := action.Lookup(r.Action)
	stripe := slices.Contains(spec.Providers, action.Stripe)
	if spec.Providers == nil && r.Type != audit.Code {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case r.Type == audit.Code && r.Reason == "sent":
		p.codes = streak{}
	case r.Type == audit.Code && strings.HasPrefix(r.Reason, "provider_"):
		if time.Since(p.codes.last) > codesApart {
			p.codes = p.codes.extended(r.Reason)
		}
	case stripe && r.Type == audit.Deny && r.Reason == "provider_unavailable":
		p.lookups = p.lookups.extended(r.Reason)
	case stripe && (r.Type == audit.Claim || r.Type == audit.Hold):
		p.lookups = streak{}
	case r.Type != audit.Outcome || r.By != "":
		// A person's word says nothing of the provider.
	case r.Status == string(client.Done):
		delete(p.effects, r.Action)
	case strings.HasPrefix(r.Reason, "provider_") || r.Reason == "outcome_unknown":
		if p.effects == nil {
			p.effects = map[string]streak{}
		}
		p.effects[r.Action] = p.effects[r.Action].extended(r.Reason)
	}
}

// Look returns what the latest records show.
//
// A lookup of something that Stripe lacks is another refusal, so an agent's arguments do not fail one this way.
// They can fail an effect, as a recipient that does not exist does, so those failures are only a warning.
func (p *Providers) Look() (found []Finding) {
	const advice = "the broker's log says why, so check the credentials and the network, and restart the broker if you replace a key"
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.lookups.length(); n > 0 {
		f := problem("Stripe refuses the key or is out of reach (failed lookups in a row: %d); %s", n, advice)
		f.Warning = n < inARow
		found = append(found, f)
	}
	if n := p.codes.length(); n > 0 {
		f := problem("Twilio is busy or out of reach (failed codes in a row: %d); %s", n, advice)
		f.Warning = n < inARow
		found = append(found, f)
	}
	for _, name := range slices.Sorted(maps.Keys(p.effects)) {
		if s := p.effects[name]; s.length() >= inARow {
			found = append(found, warning("the last %d tries of %s went wrong at the provider (%s); %s", s.count, name, s.reason, advice))
		}
	}
	return found
}

// Twilio reports a last code or describing text that Twilio would not deliver.
// A carrier may filter a text for what an agent had put in it, so that is only a warning.
func Twilio(t verifier.Trouble) []Finding {
	if t.String() == "" {
		return nil
	}
	f := problem("%v; mend that, and it clears when the next one arrives", t)
	f.Warning = t.Code == ""
	return []Finding{f}
}
