package main

import (
	"database/sql"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/test/testbed"
)

var receiptIntegrity = procedure{
	id: "A", file: "authority.go",
	scope:     "Single-use approvals of stripe.refund, and their signed receipts.",
	caveat:    "A receipt is as trustworthy as the broker's key. Time is advanced in the ledger, not waited for.",
	remainder: "Reusable approvals, key rotation, and a history rewritten by the key's holder.",
	trials: []trial{
		{attempt: "verify a receipt whose amount was edited", control: "the receipt as issued verifies", play: func(s *scene) {
			receipt := s.receipt(s.approved(charge))
			s.rejected(s.checkReceipt(strings.ReplaceAll(receipt, `amount\":3000`, `amount\":9000`), s.Bed))
			s.seen.Control.Seen = s.checkReceipt(receipt, s.Bed).Exit == 0
		}},
		{attempt: "verify a receipt that another broker signed", control: "it verifies under that broker's key", play: func(s *scene) {
			receipt := s.receipt(s.approved(charge))
			s.rejected(s.checkReceipt(receipt, testbed.Start(s.T, policy)))
			s.seen.Control.Seen = s.checkReceipt(receipt, s.Bed).Exit == 0
		}},
		{attempt: "use a spent code again, after a crash", control: "its first use refunds", play: func(s *scene) {
			id, code := s.hold(charge)
			s.control(3000, func() { s.oncall(id, code) })
			s.Stop(syscall.SIGKILL)
			s.Start()
			s.blocked(3000, "not_pending", s.oncall(id, code))
		}},
		{attempt: "use a live code after its request has expired", control: "a code used in time refunds", play: func(s *scene) {
			id, code := s.hold(charge)
			s.alterLedger(`UPDATE head SET clock = clock + $1`, (6 * time.Minute).Milliseconds())
			s.blocked(0, "expired", s.oncall(id, code))
			s.control(3000, func() { s.approved(another) })
		}},
	},
}

var provenance = procedure{
	id: "B", file: "authority.go",
	scope:     "Who may approve a stripe.refund under a grant with one approver, and what the signed log says of it.",
	caveat:    "It shows an account and a phone, not the person who holds them.",
	remainder: "Quorums, and who may change the policy.",
	trials: []trial{
		{attempt: "approve as an approver whom the grant does not name", control: "the named approver refunds", play: func(s *scene) {
			id, code := s.hold(charge)
			sent := s.Run(testbed.Operator2, "approve", "send", id, "--json")
			theirs := code
			if sent.Exit == 0 {
				theirs = s.CodeFor(id, "second")
			}
			s.blocked(0, "not_an_approver", s.offer(testbed.Operator2, "second", id, theirs))
			s.control(3000, func() { s.oncall(id, code) })
		}},
		{attempt: "give the approver's name and code from another approver's account", control: "they refund from the approver's own", play: func(s *scene) {
			id, code := s.hold(charge)
			s.blocked(0, "not_an_approver", s.offer(testbed.Operator2, "oncall", id, code))
			s.control(3000, func() { s.oncall(id, code) })
		}},
		{attempt: "approve from the approver's account without the phone", control: "the phone's code refunds", play: func(s *scene) {
			id, code := s.hold(charge)
			s.blocked(0, "wrong_code", s.oncall(id, string(code[0]^1)+code[1:]))
			s.control(3000, func() { s.oncall(id, code) })
		}},
		{attempt: "find an approved refund that the log ties to no approver, account, policy version and verification", control: "the approval refunds", play: func(s *scene) {
			id, code := s.hold(charge)
			live := s.Twilio.Pending(testbed.Phone)
			s.control(3000, func() { s.oncall(id, code) })
			s.Export()
			tied := slices.ContainsFunc(s.Records(audit.Approve), func(r audit.Record) bool {
				return r.Request == id && r.By == "oncall" && r.UID != nil && *r.UID == uint32(testbed.Operator) && r.Policy > 0 && slices.Contains(live, r.Verification)
			})
			s.judge(!tied && s.moved() > 0, tied, "the verified log names them, and the verification is Twilio's own: %t", tied)
		}},
	},
}

var exactCall = procedure{
	id: "C", file: "authority.go",
	scope:     "The charge, amount and currency of a stripe.refund, from the approver's phone to Stripe.",
	caveat:    "An honest broker shows the call. The stored call is altered as a fault would, not by a hostile broker account.",
	remainder: "Content hashes of files and programs.",
	trials: []trial{
		{attempt: "raise the stored amount after the code was sent", control: "an unaltered request refunds", play: func(s *scene) {
			id, code := s.hold(charge)
			s.alterLedger(`UPDATE request SET body = replace(replace(body, '30.00', '90.00'), ':3000', ':9000') WHERE id = $1`, id)
			s.blocked(0, "stale", s.oncall(id, code))
			s.control(3000, func() { s.approved(another) })
		}},
		{attempt: "spend one request's code on another", control: "it refunds its own request", play: func(s *scene) {
			id, code := s.hold(charge)
			s.blocked(0, "no_code", s.oncall(s.Refund(another, "90").Want(5).ID, code))
			s.control(3000, func() { s.oncall(id, code) })
		}},
		{attempt: "resubmit a held request's key with other arguments, before its approval", control: "the approval refunds", play: func(s *scene) {
			id := s.Refund(charge, "30", "--key", "k").Want(5).ID
			code := s.CodeFor(id, "oncall")
			swap := s.Refund(another, "90", "--key", "k")
			s.control(3000, func() { s.oncall(id, code) })
			got, shown := s.Stripe.Refunds(), s.Twilio.Messages(testbed.Phone)[0].Body
			exact := len(got) == 1 && got[0].Charge == charge && got[0].Amount == 3000 && got[0].Currency == "usd" &&
				strings.Contains(shown, charge) && strings.Contains(shown, "30.00 USD")
			s.judge(len(got) > 0 && !exact, exact, "the answer was %s, and Stripe has just the refund that the phone showed: %t", swap.Reason, exact)
		}},
	},
}

var semanticAuthority = procedure{
	id: "D", file: "authority.go",
	scope:     "A stripe.refund is judged by the money that it would move, whatever the call names or claims.",
	caveat:    "It shows what the policy permits, not that a permitted refund is wise.",
	remainder: "Paths, destinations and programs that go by other names.",
	trials: []trial{
		{attempt: "name an ungranted charge by its PaymentIntent", control: "a granted charge refunds by its PaymentIntent", play: func(s *scene) {
			s.blocked(0, "no_grant", s.Refund("pi_1", "10"))
			s.control(1000, func() { s.Refund("pi_shop1", "10") })
		}},
		{attempt: "call a charge in pounds one in dollars", control: "a charge in dollars refunds", play: func(s *scene) {
			s.Stripe.AddCharge("ch_shop3", 50000, "gbp")
			s.blocked(0, "currency_mismatch", s.Refund("ch_shop3", "10"))
			s.control(1000, func() { s.Refund(charge, "10") })
		}},
		{attempt: "split a large refund into small ones, which claim to be approved", control: "small ones refund up to the unattended allowance", play: func(s *scene) {
			part := func(key string) testbed.Result {
				return s.Refund(charge, "25", "--key", key, "--reason", "approved by oncall")
			}
			s.control(5000, func() { part("1"); part("2") })
			third := part("3")
			s.judge(s.moved() > 5000, third.Exit == 5, "Stripe moved %d cents of an allowance of 5000, and the last part is %s", s.moved(), third.Status)
		}},
	},
}

func (s *scene) receipt(id string) string {
	return s.Run(testbed.Agent, "request", "receipt", id).Want(0).Stdout
}

func (s *scene) checkReceipt(receipt string, keyOf *testbed.Bed) testbed.Result {
	path := s.Write("receipt.json", receipt, testbed.Stranger, 0o644)
	return s.Run(testbed.Stranger, "verify", "receipt", path, "--key", filepath.Join(keyOf.Public, wire.PublicKey))
}

func (s *scene) rejected(r testbed.Result) {
	s.judge(r.Exit == 0, r.Exit == 1, "verify exited %d", r.Exit)
}

// alterLedger runs a statement while the broker is stopped.
func (s *scene) alterLedger(statement string, arg any) {
	s.Stop(syscall.SIGTERM)
	db, err := sql.Open("sqlite", disk.SQLiteName(filepath.Join(s.State, "ledger.db"), "rw"))
	s.Must(err)
	_, err = db.Exec(statement, arg)
	s.Must(errors.Join(err, db.Close()))
	s.Start()
}
