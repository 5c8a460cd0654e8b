package audit

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

// digest stands for a request's id or an approval's terms, to save memory. Its seed is random, so no log can be made to collide.
type digest uint64

// rules checks each record of a log in turn, and keeps only what is open: requests that have not
// ended, reusable approvals with uses left, and engaged switches.
type rules struct {
	seed     maphash.Seed
	held     map[digest]*hold
	claimed  map[digest]stage
	reusable map[digest]approval
	sweepAt  int // how many reusable approvals there may be before the expired ones are dropped
	engaged  map[string]bool
	ended    recent
	passkeys map[string]string // the approver of each that is in force, by its name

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
	first             tlog.Hash // of its hold record
	fingerprint       string
	by, verifications []string
}

type approval struct {
	terms               digest // all that each use must share
	amount, uses, until int64  // until is in microseconds; a missing expiry is the zero time, which has always passed
}

func newRules() *rules {
	return &rules{seed: maphash.MakeSeed(), held: map[digest]*hold{}, claimed: map[digest]stage{}, reusable: map[digest]approval{}, engaged: map[string]bool{}, passkeys: map[string]string{}}
}

func (s *rules) digest(id string) digest { return digest(maphash.String(s.seed, id)) }

// apply takes the next record, and returns the rule that it breaks, if any.
func (s *rules) apply(r *Record, hash tlog.Hash) *Fault {
	id := s.digest(r.Request)
	reason, message := s.countersigned(id, r)
	if reason == "" {
		reason, message = s.step(id, r)
	}
	if reason == "" && r.Type == Hold {
		s.held[id].first = hash
	}
	if reason == "" {
		return nil
	}
	return badRecord(r.Seq, reason, "the broker signed it, but it breaks a rule: request %s %s", r.Request, message)
}

// countersigned checks a record that was made with a passkey, or says that it was.
func (s *rules) countersigned(id digest, r *Record) (reason, message string) {
	if !r.byPasskey() {
		return "", ""
	}
	// guard "verifier: a countersignature is checked"
	if err := r.CheckCountersignature(); err != nil {
		return "bad_countersignature", "has a false countersignature: " + err.Error()
	}
	// guard "verifier: a countersignature is for the request as it was held"
	if held := s.held[id]; r.Type == Approve && held != nil && !spells(r.Countersignature.First, held.first) {
		return "bad_countersignature", "is not the request that was countersigned"
	}
	// guard "verifier: a countersignature is by an enrolled key"
	if s.passkeys[r.Verification] != r.By {
		return "unknown_passkey", "is countersigned with a key that is not in force for " + r.By
	}
	return "", ""
}

func (s *rules) step(id digest, r *Record) (reason, message string) {
	switch r.Type {
	case Passkey:
		switch r.Reason {
		case "enrolled", "first", "approved":
			s.passkeys[r.Verification] = r.Detail["approver"]
		case "revoked", "removed":
			delete(s.passkeys, r.Verification)
		}
	case Kill:
		s.engaged[r.Subject] = true
	case Resume:
		delete(s.engaged, r.Subject)
	case Revoke:
		if !strings.HasPrefix(r.Reason, "schedule_") { // A schedule shares its id with the request that made it.
			delete(s.reusable, id)
		}
	case Hold:
		if s.held[id] != nil || s.claimedOrEnded(id) {
			return "bad_step", "is held for approval, though it is not new"
		}
		s.held[id] = &hold{approval: approval{terms: s.terms(r), amount: r.Amount}, quorum: max(int64(r.Quorum), 1), expires: r.Expires.UnixMicro()}
	case Approve:
		if s.held[id] == nil {
			return "bad_step", "is approved, though it is not waiting"
		}
		s.held[id].vote(r)
	case Deny:
		if s.claimedOrEnded(id) {
			return "bad_step", "is denied, though it was claimed or ended before"
		}
		delete(s.held, id)
		s.ended.add(id, false)
	case Claim:
		return s.claim(id, r)
	case Resend:
		if s.claimed[id] != unknown {
			return "claimed_twice", "is sent again, though its outcome is not unknown"
		}
		return s.dispatch(id, r)
	case Outcome:
		if s.claimed[id] == 0 {
			return "unclaimed", "has an outcome with no claim open"
		}
		s.claimed[id] = unknown
		if r.Status != "unknown" {
			delete(s.claimed, id)
			s.ended.add(id, r.Status == "done")
		}
	case ReadBack:
		done, known := s.ended.get(id)
		open := s.held[id] != nil || s.claimed[id] != 0
		forgotten := !known && s.ended.forgot
		if open || !done && !forgotten {
			return "unclaimed", "has an effect, though it was not claimed and done"
		}
	}
	return "", ""
}

func (s *rules) claimedOrEnded(id digest) bool {
	_, ended := s.ended.get(id)
	return ended || s.claimed[id] != 0
}

// dispatch notes that an effect is sent, unless a switch forbids it.
func (s *rules) dispatch(id digest, r *Record) (reason, message string) {
	if s.engaged["*"] || s.engaged[r.Subject] {
		return "while_killed", "is dispatched while its switch is engaged"
	}
	s.claimed[id] = running
	return "", ""
}

// vote counts an approval once for each person and verification. One for another fingerprint starts the count again.
func (a *hold) vote(r *Record) {
	if a.fingerprint != r.Fingerprint {
		a.fingerprint, a.by, a.verifications = r.Fingerprint, nil, nil
	}
	by, verification := r.By, r.Verification
	if by != "" && verification != "" && !slices.Contains(a.by, by) && !slices.Contains(a.verifications, verification) {
		a.by, a.verifications = append(a.by, by), append(a.verifications, verification)
		a.uses, a.until = max(int64(r.Uses), 1), r.Expires.UnixMicro()
	}
}

func (s *rules) claim(id digest, r *Record) (reason, message string) {
	switch {
	case s.claimedOrEnded(id):
		return "claimed_twice", "is claimed, though it was claimed or ended before"
	case s.held[id] != nil:
		reason, message = s.spendOwn(id, r.Time.UnixMicro(), r)
	case r.Approval != "" || r.Reason == "approved":
		reason, message = s.spendReusable(s.digest(r.Approval), r.Time.UnixMicro(), r)
	}
	if reason != "" {
		return reason, message
	}
	s.claims++
	return s.dispatch(id, r)
}

func (s *rules) spendOwn(id digest, now int64, r *Record) (reason, message string) {
	a := s.held[id]
	switch {
	case r.Approval != r.Request || int64(len(a.by)) < a.quorum:
		return "no_quorum", "is claimed without the approvals that it was held for"
	case a.fingerprint != r.Fingerprint || a.terms != s.terms(r) || a.amount != r.Amount:
		return "not_as_approved", "is claimed as something other than what was approved"
	case now >= a.expires:
		return "approval_expired", "is claimed after it expired"
	}
	delete(s.held, id)
	s.spend(id, a.approval)
	if len(s.reusable) > s.sweepAt {
		maps.DeleteFunc(s.reusable, func(_ digest, a approval) bool { return now >= a.until })
		s.sweepAt = 2*len(s.reusable) + 1024
	}
	return "", ""
}

func (s *rules) spendReusable(id digest, now int64, r *Record) (reason, message string) {
	a := s.reusable[id]
	switch {
	case a.uses == 0:
		return "approval_spent", "spends an approval that is used up, revoked, over or was never given"
	case a.terms != s.terms(r) || r.Amount > a.amount:
		return "not_as_approved", "spends an approval that was given for something else"
	case now >= a.until:
		return "approval_expired", "spends an approval after it expired"
	}
	s.spend(id, a)
	return "", ""
}

func (s *rules) spend(id digest, a approval) {
	s.spent++
	a.uses--
	if a.uses > 0 {
		s.reusable[id] = a
	} else {
		delete(s.reusable, id)
	}
}

// terms digests the fields that every use of an approval must share.
func (s *rules) terms(r *Record) digest {
	type shared struct {
		policy                                  int64
		subject, purpose, run, action, currency string
	}
	return digest(maphash.Comparable(s.seed, shared{r.Policy, r.Subject, r.Purpose, r.Run, r.Action, r.Currency}))
}

// remembered is how many ended requests the rules always remember. They keep up to twice as many.
const remembered = 250_000

// recent knows, in bounded memory, which requests ended lately and whether they were done.
type recent struct {
	newer, older map[digest]bool
	forgot       bool
}

func (r *recent) add(id digest, done bool) {
	if r.newer == nil || len(r.newer) == remembered {
		r.forgot = len(r.older) > 0
		r.newer, r.older = r.older, r.newer
		if r.newer == nil {
			r.newer = map[digest]bool{}
		}
		clear(r.newer)
	}
	r.newer[id] = done
}

func (r *recent) get(id digest) (done, known bool) {
	done, known = r.newer[id]
	if !known {
		done, known = r.older[id]
	}
	return done, known
}
