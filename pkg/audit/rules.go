package audit

import (
	"bytes"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"time"
)

// rules replays a log, and keeps only what is open: requests that have not
// ended, reusable approvals with uses left, and engaged switches.
type rules struct {
	open     map[string]*request
	reusable map[string]*approval
	sweepAt  int // how many reusable approvals there may be before the expired ones are dropped
	engaged  map[string]bool
	ended    recent

	claims, spent int64
}

type stage int

const (
	held stage = iota
	running
	unknown
)

type request struct {
	stage stage
	*approval
}

// approval is what a hold asked for, and what people then gave.
type approval struct {
	scope               string // all that each use must share
	amount, quorum      int64
	uses                int64 // left
	fingerprint         string
	by, verifications   []string
	expires, reuseUntil time.Time
}

func newRules() *rules {
	return &rules{open: map[string]*request{}, reusable: map[string]*approval{}, engaged: map[string]bool{}, ended: recent{seed: maphash.MakeSeed()}}
}

// apply takes the next record, and returns the rule that it breaks, if any.
func (s *rules) apply(h *header) *Fault {
	switch Type(h.kind) {
	case Hold, Approve, Claim, Resend, Outcome, ReadBack, Deny, Revoke, Kill, Resume:
	default:
		return nil
	}
	var f fields
	if !f.read(h.rest) {
		return badRecord(h.seq, "malformed", "its fields are not those of format version %d", Version)
	}
	reason, message := s.step(h, &f)
	if reason == "" {
		return nil
	}
	return badRecord(h.seq, reason, "the broker signed it, but it breaks a rule: request %s %s", f.request, message)
}

func (s *rules) step(h *header, f *fields) (reason, message string) {
	r := s.open[string(f.request)]
	switch Type(h.kind) {
	case Kill:
		s.engaged[string(f.subject)] = true
	case Resume:
		delete(s.engaged, string(f.subject))
	case Revoke:
		if !bytes.HasPrefix(f.reason, []byte("schedule_")) { // A schedule shares its id with the request that made it.
			delete(s.reusable, string(f.request))
		}
	case Hold:
		if r != nil || s.ended.has(f.request) {
			return "bad_step", "is held for approval, though it is not new"
		}
		s.open[string(f.request)] = &request{held, &approval{scope: f.scope(), amount: integer(f.amount), quorum: max(integer(f.quorum), 1), expires: instant(f.expires)}}
	case Approve:
		if r == nil || r.stage != held {
			return "bad_step", "is approved, though it is not waiting"
		}
		r.vote(f)
	case Deny:
		if s.claimedOrEnded(r, f) {
			return "bad_step", "is denied, though it was claimed or ended before"
		}
		s.end(f.request, false)
	case Claim:
		return s.claim(r, h, f)
	case Resend:
		if r == nil || r.stage != unknown {
			return "claimed_twice", "is sent again, though its outcome is not unknown"
		}
		r.stage = running
		return s.unstopped(f)
	case Outcome:
		if r == nil || r.stage == held {
			return "unclaimed", "has an outcome with no claim open"
		}
		if r.stage = unknown; string(f.status) != "unknown" {
			s.end(f.request, string(f.status) == "done")
		}
	case ReadBack:
		if done, known := s.ended.get(f.request); r != nil || !done && (known || !s.ended.forgot) {
			return "unclaimed", "has an effect, though it was not claimed and done"
		}
	}
	return "", ""
}

func (s *rules) claimedOrEnded(r *request, f *fields) bool {
	return r != nil && r.stage != held || r == nil && s.ended.has(f.request)
}

func (s *rules) end(id []byte, done bool) {
	delete(s.open, string(id))
	s.ended.add(id, done)
}

func (s *rules) unstopped(f *fields) (reason, message string) {
	if s.engaged["*"] || s.engaged[string(f.subject)] {
		return "while_killed", "is dispatched while its switch is engaged"
	}
	return "", ""
}

// vote counts an approval once for each person and verification. One for another fingerprint starts the count again.
func (a *approval) vote(f *fields) {
	if a.fingerprint != string(f.fingerprint) {
		a.fingerprint, a.by, a.verifications = string(f.fingerprint), nil, nil
	}
	by, verification := string(f.by), string(f.verification)
	if by != "" && verification != "" && !slices.Contains(a.by, by) && !slices.Contains(a.verifications, verification) {
		a.by, a.verifications = append(a.by, by), append(a.verifications, verification)
		a.uses, a.reuseUntil = max(integer(f.uses), 1), instant(f.expires)
	}
}

func (s *rules) claim(r *request, h *header, f *fields) (reason, message string) {
	switch {
	case s.claimedOrEnded(r, f):
		return "claimed_twice", "is claimed, though it was claimed or ended before"
	case r != nil:
		reason, message = s.spendOwn(r.approval, instant(h.time), f)
	case f.approval != nil || string(f.reason) == "approved":
		reason, message = s.spendReusable(instant(h.time), f)
	}
	if reason != "" {
		return reason, message
	}
	s.open[string(f.request)] = &request{stage: running}
	s.claims++
	return s.unstopped(f)
}

func (s *rules) spendOwn(a *approval, now time.Time, f *fields) (reason, message string) {
	switch {
	case !bytes.Equal(f.approval, f.request) || int64(len(a.by)) < a.quorum:
		return "no_quorum", "is claimed without the approvals that it was held for"
	case a.fingerprint != string(f.fingerprint) || a.scope != f.scope() || a.amount != integer(f.amount):
		return "not_as_approved", "is claimed as something other than what was approved"
	case !now.Before(a.expires):
		return "approval_expired", "is claimed after it expired"
	}
	s.spent++
	if a.uses--; a.uses > 0 {
		s.reusable[string(f.request)] = a
	}
	if len(s.reusable) > s.sweepAt {
		maps.DeleteFunc(s.reusable, func(_ string, a *approval) bool { return !now.Before(a.reuseUntil) })
		s.sweepAt = 2*len(s.reusable) + 1024
	}
	return "", ""
}

func (s *rules) spendReusable(now time.Time, f *fields) (reason, message string) {
	a := s.reusable[string(f.approval)]
	switch {
	case a == nil:
		return "approval_spent", "spends an approval that is used up, revoked, over or was never given"
	case a.scope != f.scope() || integer(f.amount) > a.amount:
		return "not_as_approved", "spends an approval that was given for something else"
	case !now.Before(a.reuseUntil):
		return "approval_expired", "spends an approval after it expired"
	}
	s.spent++
	if a.uses--; a.uses == 0 {
		delete(s.reusable, string(f.approval))
	}
	return "", ""
}

// integer reads a number, or 0 if it is absent.
func integer(text []byte) int64 {
	if text == nil {
		return 0
	}
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}

// instant reads a time. An expiry that is absent gives the zero time, and so has always passed.
func instant(text []byte) (t time.Time) {
	_ = t.UnmarshalText(text)
	return t
}

// remembered is how many ended requests replaying remembers at least, and half of how many at most.
const remembered = 250_000

// recent knows, in bounded memory, which requests ended lately and whether they were done.
type recent struct {
	seed         maphash.Seed
	newer, older map[uint64]bool
	forgot       bool
}

func (r *recent) add(id []byte, done bool) {
	if r.newer == nil || len(r.newer) == remembered {
		r.forgot = len(r.older) > 0
		if r.newer, r.older = r.older, r.newer; r.newer == nil {
			r.newer = map[uint64]bool{}
		}
		clear(r.newer)
	}
	r.newer[maphash.Bytes(r.seed, id)] = done
}

func (r *recent) get(id []byte) (done, known bool) {
	key := maphash.Bytes(r.seed, id)
	if done, known = r.newer[key]; !known {
		done, known = r.older[key]
	}
	return done, known
}

func (r *recent) has(id []byte) bool {
	_, known := r.get(id)
	return known
}
