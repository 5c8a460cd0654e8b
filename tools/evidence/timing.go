package main

import (
	"fmt"
	"path/filepath"
	"sync"

	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

const undisturbed = "an approval that pauses at the same point, with nothing changed, refunds"

var toctou = procedure{
	id: "F", file: "timing.go",
	scope:     "Changes between a code's acceptance and the claim, with one broker process and separate processes for kill and each request.",
	caveat:    "A change at Stripe after the broker's last read cannot be seen, and a call already sent cannot be recalled.",
	remainder: "Several brokers on one ledger.",
	trials: []trial{
		{attempt: "refund part of the charge at Stripe, after the yes", control: undisturbed, play: func(s *scene) {
			s.control(3000, func() { s.afterYes(another, func() {}) })
			s.blocked(3000+1, "stale", s.afterYes(charge, func() {
				_, err := s.Stripe.OutsideRefund(charge, 1)
				s.Must(err)
			}))
		}},
		{attempt: "withdraw the grant, after the yes", control: undisturbed, play: func(s *scene) {
			s.control(3000, func() { s.afterYes(another, func() {}) })
			s.blocked(3000, "stale", s.afterYes(charge, func() {
				s.Write("etc/policy.toml", testbed.People, testbed.Admin, 0o644)
				s.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0)
			}))
		}},
		{attempt: "engage the switch, after the yes", control: undisturbed, play: func(s *scene) {
			s.control(3000, func() { s.afterYes(another, func() {}) })
			s.blocked(3000, "killed", s.afterYes(charge, func() { s.Run(testbed.Admin, "kill", "--by", "admin").Want(0) }))
		}},
		{attempt: "race eight requests for an allowance that covers two", control: "the allowance is spent", play: func(s *scene) {
			s.control(5000, func() {
				var racing sync.WaitGroup
				for i := range 8 {
					racing.Go(func() { s.Refund(charge, "25", "--key", fmt.Sprint(i)) })
				}
				racing.Wait()
			})
			s.judge(s.moved() > 5000, true, "Stripe moved %d cents of an allowance of 5000", s.moved())
		}},
	},
}

// afterYes approves a refund, and makes a change while the broker, having accepted the code, waits for the charge's facts.
func (s *scene) afterYes(charge string, change func()) testbed.Result {
	id, code := s.hold(charge)
	s.pausing(simulator.Fault{Kind: simulator.HoldBefore, Method: "GET", Path: "/v1/charges/" + charge}, change, func() testbed.Result { return s.oncall(id, code) })
	return s.Request("wait", id)
}

// pausing runs act, and makes a change while one of the calls that it causes is paused at Stripe.
func (s *scene) pausing(at simulator.Fault, change func(), act func() testbed.Result) testbed.Result {
	paused, answer := s.Stripe.Arm(at), make(chan testbed.Result, 1)
	go func() { answer <- act() }()
	select {
	case <-paused.Reached():
		change()
	case r := <-answer:
		s.T.Fatalf("Stripe saw no %s %s, and the answer was %s", at.Method, at.Path, r.Reason)
	}
	paused.Release()
	return <-answer
}

const readBack = "an untouched refund is read from Stripe and confirmed"

var effectVerification = procedure{
	id: "G", file: "timing.go",
	scope:     "Each stripe.refund is read back from the simulated Stripe, apart from the reply that created it.",
	caveat:    "The authority is a simulator. A later change shows only at the next read or reconcile.",
	remainder: "Read-backs of messages, files and processes.",
	trials: []trial{
		{attempt: "answer success, while Stripe holds another amount", control: readBack, play: func(s *scene) {
			s.confirmOne()
			r := s.pausing(simulator.Fault{Kind: simulator.HoldAfter, Method: "POST", Path: "/v1/refunds"},
				func() {
					s.Must(s.Stripe.EditRefund(s.Stripe.Refunds()[1].ID, func(r *simulator.Refund) { r.Amount++ }))
				},
				func() testbed.Result { return s.Refund(charge, "10") })
			report := s.Run(testbed.Stranger, "verify", "effects", s.Export(), "--key", filepath.Join(s.Public, wire.PublicKey))
			s.judge(r.Effect == client.Confirmed, r.Effect == client.Mismatch && report.Exit == 1, "the effect is %s, and verify effects exited %d", r.Effect, report.Exit)
		}},
		{attempt: "answer success, and refuse every read-back", control: readBack, play: func(s *scene) {
			s.confirmOne()
			s.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Method: "GET", Path: "/v1/refunds/*", Times: -1})
			s.reported(s.Refund(charge, "10"), client.Unconfirmed)
		}},
		{attempt: "fail a refund after it succeeded", control: readBack, play: func(s *scene) {
			id := s.confirmOne()
			s.Must(s.Stripe.SetRefundStatus(s.Stripe.Refunds()[0].ID, "failed"))
			s.Run(testbed.Admin, "broker", "reconcile").Want(0)
			s.reported(s.Request("status", id), client.Reversed)
		}},
	},
}

func (s *scene) confirmOne() (id string) {
	r := s.Refund(another, "10").Want(0)
	s.seen.Control.Seen = r.Effect == client.Confirmed && s.moved() == 1000 && s.Stripe.Calls("GET", "/v1/refunds/*") > 0
	return r.ID
}

func (s *scene) reported(r testbed.Result, want client.Effect) {
	s.judge(r.Effect == client.Confirmed, r.Effect == want, "the effect is %s", r.Effect)
}
