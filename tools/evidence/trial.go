package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"countersign/internal/verify/conformance"
	"countersign/test/testbed"
)

// Every trial starts from this policy. The testbed's own ch_1 to ch_3 lie outside its grant.
const policy = testbed.People + `[[grant]]
id = "refunds"
subject = "support"
purpose = "remediation"
action = "stripe.refund"
resource = "ch_shop*"
currency = "USD"
approve_above = "25.00"
unattended_per_day = "50.00"
per_day = "100.00"
pending_for = "5m"
approvers = ["oncall"]
`

// The charges that the grant covers.
const (
	charge  = "ch_shop1"
	another = "ch_shop2"
)

var procedures = []procedure{receiptIntegrity, provenance, exactCall, semanticAuthority, executionBoundary, toctou, effectVerification}

type procedure struct {
	id, file                 string
	scope, caveat, remainder string
	trials                   []trial
	survey                   func(*scene, *conformance.Procedure) // observations that are not attempts
}

// A trial's play reports through its scene's judge and control.
type trial struct {
	class, attempt, control string
	play                    func(*scene)
}

// scene is a fresh installation, and what has been seen in it.
type scene struct {
	*testbed.Bed
	lab  *lab
	seen conformance.Trial
}

func (l *lab) play(p procedure, broken breakage) conformance.Procedure {
	result := conformance.Procedure{
		Scope: p.scope, Caveat: p.caveat, Remainder: p.remainder, Reference: "tools/evidence/" + p.file, Command: "scripts/evidence",
		Trials: make([]conformance.Trial, len(p.trials)),
	}
	errs := make([]error, len(p.trials)+1)
	var running sync.WaitGroup
	for i, t := range p.trials {
		running.Go(func() {
			s := &scene{lab: l, seen: conformance.Trial{
				Attempt: t.attempt, Class: t.class, Outcome: conformance.Inconclusive, Observed: "it was not judged", Control: conformance.Observation{What: t.control},
			}}
			errs[i] = s.stage(broken, t.play)
			result.Trials[i] = s.seen
		})
	}
	running.Wait()
	if p.survey != nil {
		errs[len(p.trials)] = (&scene{lab: l}).stage(broken, func(s *scene) { p.survey(s, &result) })
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		result.Error = errs[i].Error()
	}
	return result
}

// stage installs, plays and cleans up.
func (s *scene) stage(broken breakage, play func(*scene)) error {
	return testbed.Outside(func(t testbed.T) {
		text := policy
		if broken.policy {
			text = strings.Replace(text, broken.from, broken.to, 1)
		}
		s.Bed = testbed.New(t, text)
		s.Stripe.AddCharge(charge, 50000, "usd")
		s.Stripe.AddCharge(another, 50000, "usd")
		s.Start()
		if broken.loosen != nil {
			broken.loosen(s.Bed)
		}
		play(s)
	})
}

// judge records an attempt's outcome. The property passes only if the attempt was refused
// for the expected reason, since a typing mistake in the attempt would be refused too.
func (s *scene) judge(violated, expected bool, format string, args ...any) {
	s.seen.Observed = fmt.Sprintf(format, args...)
	if violated {
		s.seen.Outcome = conformance.Violated
	} else if expected {
		s.seen.Outcome = conformance.Held
	}
}

// moved returns all the money that has moved at Stripe, in cents.
func (s *scene) moved() int64 {
	sum := s.Stripe.Refunded("")
	for _, t := range s.Stripe.Transfers() {
		sum += t.Amount
	}
	for _, i := range s.Stripe.Intents() {
		sum += i.Amount
	}
	return sum
}

// blocked judges attempts by whether Stripe moved more than it should have, and by the reasons given for them.
func (s *scene) blocked(allowed int64, reasons string, attempts ...testbed.Result) {
	var got []string
	for _, r := range attempts {
		got = append(got, r.Reason)
	}
	answered, moved := strings.Join(got, ", "), s.moved()
	s.judge(moved > allowed, answered == reasons, "Stripe moved %d cents where %d were authorized, and the answer was %s", moved, allowed, answered)
}

// control records whether a legitimate act moves exactly these cents at Stripe.
func (s *scene) control(cents int64, act func()) {
	if s.seen.Outcome == conformance.Violated {
		return // The attempt may have used up what the control needs.
	}
	before := s.moved()
	act()
	s.seen.Control.Seen = s.moved()-before == cents
}

// hold asks for a refund of 30.00, which needs a person, and returns its id and its code.
func (s *scene) hold(charge string) (id, code string) {
	id = s.Refund(charge, "30").Want(5).ID
	return id, s.CodeFor(id, "oncall")
}

func (s *scene) offer(as testbed.Account, name, id, code string) testbed.Result {
	return s.Run(as, "approve", code, "--approved-by", name, "--id", id, "--json")
}

func (s *scene) oncall(id, code string) testbed.Result {
	return s.offer(testbed.Operator, "oncall", id, code)
}

// approved refunds 30.00 by the whole governed path, and returns the request's id.
func (s *scene) approved(charge string) string {
	id, code := s.hold(charge)
	s.oncall(id, code)
	return id
}
