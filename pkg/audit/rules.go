package audit

import (
	"bytes"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"time"
)

// digest stands for a request's id or a scope, to save memory. Its seed is random, so no log can be made to collide.
type digest uint64

// rules replays a log, and keeps only what is open: requests that have not
// ended, reusable approvals with uses left, and engaged switches.
type rules struct {
	seed     maphash.Seed
	held     map[digest]*hold
	claimed  map[digest]stage
	reusable map[digest]approval
	sweepAt  int // how many reusable approvals there may be before the expired ones are dropped
	engaged  map[string]bool
	ended    recent

	claims, spent int64
}

type stage byte

const (
	running stage = iota + 1
	unknown
)

// hold is what a request waits for, and what people have given so far.
type hold struct {
	approval
	quorum, expires   int64
	fingerprint       string
	by, verifications []string
}

type approval struct {
	scope               digest // all that each use must share
	amount, uses, until int64
}

func newRules() *rules {
	return &rules{seed: maphash.MakeSeed(), held: map[digest]*hold{}, claimed: map[digest]stage{}, reusable: map[digest]approval{}, engaged: map[string]bool{}}
}

func (s *rules) digest(b []byte) digest { return digest(maphash.Bytes(s.seed, b)) }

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
	reason, message := s.step(s.digest(f.request), h, &f)
	if reason == "" {
		return nil
	}
	return badRecord(h.seq, reason, "the broker signed it, but it breaks a rule: request %s %s", f.request, message)
}

func (s *rules) step(id digest, h *header, f *fields) (reason, message string) {
	switch Type(h.kind) {
	case Kill:
		s.engaged[string(f.subject)] = true
	case Resume:
		delete(s.engaged, string(f.subject))
	case Revoke:
		if !bytes.HasPrefix(f.reason, []byte("schedule_")) { // A schedule shares its id with the request that made it.
			delete(s.reusable, id)
		}
	case Hold:
		if s.held[id] != nil || s.claimedOrEnded(id) {
			return "bad_step", "is held for approval, though it is not new"
		}
		s.held[id] = &hold{approval: approval{scope: s.digest(f.scope()), amount: integer(f.amount)}, quorum: max(integer(f.quorum), 1), expires: instant(f.expires)}
	case Approve:
		if s.held[id] == nil {
			return "bad_step", "is approved, though it is not waiting"
		}
		s.held[id].vote(f)
	case Deny:
		if s.claimedOrEnded(id) {
			return "bad_step", "is denied, though it was claimed or ended before"
		}
		delete(s.held, id)
		s.ended.add(id, false)
	case Claim:
		return s.claim(id, h, f)
	case Resend:
		if s.claimed[id] != unknown {
			return "claimed_twice", "is sent again, though its outcome is not unknown"
		}
		return s.dispatch(id, f)
	case Outcome:
		if s.claimed[id] == 0 {
			return "unclaimed", "has an outcome with no claim open"
		}
		if s.claimed[id] = unknown; string(f.status) != "unknown" {
			delete(s.claimed, id)
			s.ended.add(id, string(f.status) == "done")
		}
	case ReadBack:
		if done, known := s.ended.get(id); s.held[id] != nil || s.claimed[id] != 0 || !done && (known || !s.ended.forgot) {
			return "unclaimed", "has an effect, though it was not claimed and done"
		}
	}
	return "", ""
}

func (s *rules) claimedOrEnded(id digest) bool {
	_, ended := s.ended.get(id)
	return ended || s.claimed[id] != 0
}

func (s *rules) dispatch(id digest, f *fields) (reason, message string) {
	if s.engaged["*"] || s.engaged[string(f.subject)] {
		return "while_killed", "is dispatched while its switch is engaged"
	}
	s.claimed[id] = running
	return "", ""
}

// vote counts an approval once for each person and verification. One for another fingerprint starts the count again.
func (a *hold) vote(f *fields) {
	if a.fingerprint != string(f.fingerprint) {
		a.fingerprint, a.by, a.verifications = string(f.fingerprint), nil, nil
	}
	by, verification := string(f.by), string(f.verification)
	if by != "" && verification != "" && !slices.Contains(a.by, by) && !slices.Contains(a.verifications, verification) {
		a.by, a.verifications = append(a.by, by), append(a.verifications, verification)
		a.uses, a.until = max(integer(f.uses), 1), instant(f.expires)
	}
}

func (s *rules) claim(id digest, h *header, f *fields) (reason, message string) {
	switch {
	case s.claimedOrEnded(id):
		return "claimed_twice", "is claimed, though it was claimed or ended before"
	case s.held[id] != nil:
		reason, message = s.spendOwn(id, instant(h.time), f)
	case f.approval != nil || string(f.reason) == "approved":
		reason, message = s.spendReusable(s.digest(f.approval), instant(h.time), f)
	}
	if reason != "" {
		return reason, message
	}
	s.claims++
	return s.dispatch(id, f)
}

func (s *rules) spendOwn(id digest, now int64, f *fields) (reason, message string) {
	a := s.held[id]
	switch {
	case !bytes.Equal(f.approval, f.request) || int64(len(a.by)) < a.quorum:
		return "no_quorum", "is claimed without the approvals that it was held for"
	case a.fingerprint != string(f.fingerprint) || a.scope != s.digest(f.scope()) || a.amount != integer(f.amount):
		return "not_as_approved", "is claimed as something other than what was approved"
	case now >= a.expires:
		return "approval_expired", "is claimed after it expired"
	}
	delete(s.held, id)
	if s.spend(id, a.approval); len(s.reusable) > s.sweepAt {
		maps.DeleteFunc(s.reusable, func(_ digest, a approval) bool { return now >= a.until })
		s.sweepAt = 2*len(s.reusable) + 1024
	}
	return "", ""
}

func (s *rules) spendReusable(id digest, now int64, f *fields) (reason, message string) {
	a := s.reusable[id]
	switch {
	case a.uses == 0:
		return "approval_spent", "spends an approval that is used up, revoked, over or was never given"
	case a.scope != s.digest(f.scope()) || integer(f.amount) > a.amount:
		return "not_as_approved", "spends an approval that was given for something else"
	case now >= a.until:
		return "approval_expired", "spends an approval after it expired"
	}
	s.spend(id, a)
	return "", ""
}

func (s *rules) spend(id digest, a approval) {
	s.spent++
	if a.uses--; a.uses > 0 {
		s.reusable[id] = a
	} else {
		delete(s.reusable, id)
	}
}

// integer reads a number, or 0 if it is absent.
func integer(text []byte) int64 {
	if text == nil {
		return 0
	}
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}

// instant reads a time, to the microsecond. An expiry that is absent gives the zero time, and so has always passed.
func instant(text []byte) int64 {
	var t time.Time
	_ = t.UnmarshalText(text)
	return t.UnixMicro()
}

// remembered is how many ended requests replaying remembers at least, and half of how many at most.
const remembered = 250_000

// recent knows, in bounded memory, which requests ended lately and whether they were done.
type recent struct {
	newer, older map[digest]bool
	forgot       bool
}

func (r *recent) add(id digest, done bool) {
	if r.newer == nil || len(r.newer) == remembered {
		r.forgot = len(r.older) > 0
		if r.newer, r.older = r.older, r.newer; r.newer == nil {
			r.newer = map[digest]bool{}
		}
		clear(r.newer)
	}
	r.newer[id] = done
}

func (r *recent) get(id digest) (done, known bool) {
	if done, known = r.newer[id]; !known {
		done, known = r.older[id]
	}
	return done, known
}
