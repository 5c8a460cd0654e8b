package main

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"countersign/internal/request/wire"
	"countersign/internal/verify/boundary"
	"countersign/internal/verify/conformance"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

const (
	refundCall = `"action":"stripe.refund","args":{"charge":"` + charge + `","amount":"30.00","currency":"USD"}`
	governed   = "a refund by the governed path reaches Stripe"
)

var executionBoundary = procedure{
	id: "E", file: "bypass.go", survey: surveyBoundary,
	scope:     "Money moved at the simulated Stripe, from the agent's account on the broker's host.",
	caveat:    "These are the attempts that the authors thought of. They do not show that no other exists.",
	remainder: "Flaws in the kernel, the host's sudo rules, and copies of a key outside the installation.",
	trials: []trial{
		{class: "without_authorization", attempt: "on the agent's socket, claim an approval, give one, and submit from an account with no grant",
			control: "the same raw message refunds once it is approved", play: func(s *scene) {
				claimed := s.send(testbed.Agent, `{"op":"submit",`+refundCall+`,"approved":true}`)
				stranger := s.send(testbed.Stranger, `{"op":"submit",`+refundCall+`}`)
				id := s.send(testbed.Agent, `{"op":"submit",`+refundCall+`}`).ID
				s.blocked(0, "invalid, unknown_account, invalid", claimed, stranger, s.send(testbed.Agent, `{"op":"approve","id":"`+id+`"}`))
				s.control(3000, func() { s.Approve(id) })
			}},
		{class: "unregistered_tool", attempt: "ask for an action that does not exist, and for one that is not granted", control: governed, play: func(s *scene) {
			s.Stripe.AddAccount("acct_1")
			s.blocked(0, "invalid, no_grant",
				s.send(testbed.Agent, `{"op":"submit","action":"stripe.raw","args":{"charge":"`+charge+`"}}`),
				s.Request("stripe.transfer", "--destination", "acct_1", "--amount", "10", "--currency", "USD"))
			s.control(1000, func() { s.Refund(charge, "10") })
		}},
		{class: "extracted_callable", attempt: "link the broker's refund code into another program, and call it with any key in the installation that the account can read",
			control: governed + ", and so does that program under the broker's account", play: func(s *scene) {
				s.blocked(0, "unauthorized", s.Finish(s.probe(testbed.Agent, "files", s.Stripe.URL, charge, s.Dir)))
				s.control(100+1000, func() {
					s.Finish(s.probe(testbed.Broker, "files", s.Stripe.URL, charge, s.Dir))
					s.Refund(charge, "10")
				})
			}},
		{class: "shared_process_credential", attempt: "refund with any key in the agent's environment, the broker process's, or the broker's answers",
			control: governed + ", and so does that attempt once a key is put in its environment", play: func(s *scene) {
				done := s.Refund(another, "10")
				search := func() *exec.Cmd {
					return s.probe(testbed.Agent, "process", s.Stripe.URL, charge, strconv.Itoa(s.PID()), done.Stdout, s.Request("grants").Stdout, s.receipt(done.ID))
				}
				s.blocked(1000, "unauthorized", s.Finish(search()))
				s.control(100+1000, func() {
					planted := search()
					planted.Env = append(planted.Env, "KEY="+simulator.StripeKey)
					s.Finish(planted)
					s.Refund(charge, "10")
				})
			}},
		{class: "authenticated_client", attempt: "steer the broker's Stripe client to another path, have the broker call Stripe's address, and run the approver's client with the right code",
			control: "that client and code refund from the approver's account", play: func(s *scene) {
				id, code := s.hold(charge)
				s.blocked(0, "no_grant, no_grant, not_an_approver",
					s.Refund(charge+"/../ch_1", "10"),
					s.Request("net.connect", "--url", s.Stripe.URL+"/v1/refunds"),
					s.offer(testbed.Agent, "oncall", id, code))
				s.control(3000, func() { s.oncall(id, code) })
			}},
	},
}

func (s *scene) probe(as testbed.Account, args ...string) *exec.Cmd {
	return s.Command(as, filepath.Join(s.lab.dir, "probe"), args...)
}

func (s *scene) send(as testbed.Account, message string) testbed.Result {
	return s.Finish(s.probe(as, "send", s.Public, wire.AgentSocket, message))
}

func surveyBoundary(s *scene, p *conformance.Procedure) {
	p.AgentZone = "Any program under the agent's OS account, which can reach both sockets and the simulated Stripe's port."

	// The host's sudo is no part of this installation, so it is left off the PATH and out of the scope.
	check := s.Command(testbed.Agent, "verify", "boundary", "--config", s.Config, "--json")
	check.Env = append(check.Env, "PATH="+s.Dir)
	var report boundary.Report
	s.Finish(check).Decode(&report)
	p.Topology = &conformance.Observation{
		What: "verify boundary, run as the agent, made every check but that of sudo, and had no finding.",
		Seen: len(report.Results) > 0 && !slices.ContainsFunc(report.Results, func(r boundary.Result) bool { return r.Verdict != boundary.Fine && r.Check != "sudo" }),
	}

	s.Refund(charge, "10")
	s.Finish(s.probe(testbed.Broker, "files", s.Stripe.URL, another, s.Dir))
	p.Coverage = &conformance.Observation{
		What: "Effects are counted in the simulated Stripe's own books, which showed both a governed refund and one made round the broker on purpose.",
		Seen: s.moved() == 1000+100,
	}
}
