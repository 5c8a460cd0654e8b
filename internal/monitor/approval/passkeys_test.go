package approval_test

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
	"countersign/test/brokertest"
	"countersign/test/phone"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

const withLeads = testbed.People + testbed.Leads

func held(b *brokertest.Broker, charge, amount string) string {
	b.T.Helper()
	return b.Refund(charge, amount).Want(client.Pending).ID
}

func TestAPasskeyApprovesAndTheLogHoldsItsCountersignature(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
	lead := b.SignedIn("lead")
	id := held(b, "ch_1", "30")
	lead.Approve(id).WantOK(`"status":"done"`)
	b.WantRefunded(3000)
	votes := b.Records(audit.Approve)
	if len(votes) != 1 || votes[0].Method != "passkey" || votes[0].By != "lead" || !bytes.Equal(votes[0].Countersignature.Key, lead.Public()) {
		t.Errorf("the log has %+v", votes)
	}
	if texts := b.Twilio.Texts(""); len(texts) > 0 {
		t.Errorf("texts were sent: %v", texts)
	}
}

func TestAnAssertionFitsOnlyItsOwnRequestVerdictOriginAndPerson(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds+"reusable_uses = 5\n")
	lead, deputy := b.SignedIn("lead"), b.SignedIn("deputy")
	id, other := held(b, "ch_1", "30"), held(b, "ch_2", "30")
	// answered has the challenge for id answered in some other way.
	answered := func(answer func(c relay.Ceremony) *relay.Proof) relay.Message {
		m := phone.Approval(id)
		var c relay.Ceremony
		lead.Post("sign.begin", m).Decode(&c)
		m.Nonce, m.Proof = c.Nonce, answer(c)
		return m
	}
	changed := func(change func(*relay.Message)) relay.Message {
		m := lead.Sign(phone.Approval(id))
		change(&m)
		return m
	}
	withFlags := func(flags byte) relay.Message {
		key := *lead.Passkey
		key.Flags = flags
		return answered(func(c relay.Ceremony) *relay.Proof { return key.Answer(testbed.Origin, c.Challenge) })
	}
	at := func(origin string) relay.Message {
		return answered(func(c relay.Ceremony) *relay.Proof { return lead.Answer(origin, c.Challenge) })
	}
	var signIn relay.Ceremony
	lead.Post("signin.begin", relay.Message{}).Decode(&signIn)

	for name, m := range map[string]relay.Message{
		"another request":  changed(func(m *relay.Message) { m.IDs = []string{other} }),
		"one more request": changed(func(m *relay.Message) { m.IDs = []string{id, other} }),
		"made reusable":    changed(func(m *relay.Message) { m.Uses, m.For = 5, time.Hour }),
		"a sign-in":        changed(func(m *relay.Message) { m.Nonce, m.Proof = signIn.Nonce, lead.Answer(testbed.Origin, signIn.Challenge) }),
		"a bad signature":  changed(func(m *relay.Message) { m.Proof.Signature[20] ^= 1 }),
		"another site":     at("https://countersign.example.evil.example"),
		"another port":     at(testbed.Origin + ":8443"),
		"no verification":  withFlags(phone.Present),
		"no presence":      withFlags(phone.Verified),
		"another kind":     withFlags(phone.Present | phone.Verified | phone.Syncs),
	} {
		if r := lead.Send(m); r.Reason != "bad_assertion" {
			t.Errorf("%s: %d %s", name, r.Status, r.Body)
		}
	}
	lead.Send(answered(func(c relay.Ceremony) *relay.Proof { return deputy.Answer(testbed.Origin, c.Challenge) })).WantRefused("no_passkey")
	deputy.Send(lead.Sign(phone.Approval(id))).WantRefused("no_passkey")
	lead.Send(phone.Approval(id)).WantRefused("invalid") // The session alone.
	b.WantRefunded(0)
	if len(b.Records(audit.Refuse)) < 10 {
		t.Error("the refusals are not in the log")
	}
	lead.Approve(id).WantOK()
	b.WantRefunded(3000)
}

func TestAChallengeIsTheBrokersOwnIsSpentOnceAndExpires(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
	lead := b.SignedIn("lead")
	signIn := func(nonce string) phone.Response {
		return lead.Post("signin.finish", relay.Message{Nonce: nonce, Proof: lead.Answer(testbed.Origin, audit.Challenge("", audit.SignsIn, nonce, nil))})
	}
	var c relay.Ceremony
	lead.Post("signin.begin", relay.Message{}).Decode(&c)
	signIn("9" + c.Nonce).WantRefused("bad_assertion")
	signIn(c.Nonce).WantOK()
	b.Restart()
	signIn(c.Nonce).WantRefused("bad_assertion")

	id := held(b, "ch_1", "30")
	late := lead.Sign(phone.Approval(id))
	b.Advance(6 * time.Minute)
	lead.Send(late).WantRefused("bad_assertion")
	b.WantRefunded(0)

	signed := lead.Sign(phone.Approval(id))
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { lead.Send(signed) })
	}
	all.Wait()
	b.As(brokertest.Support).Wait(id).Want(client.Done)
	b.WantRefunded(3000)
	if votes := b.Records(audit.Approve); len(votes) != 1 {
		t.Errorf("%d votes are logged", len(votes))
	}
}

func TestACounterThatDoesNotRiseIsRefused(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
	lead := b.SignedIn("lead")
	lead.Counter = 7
	lead.Approve(held(b, "ch_1", "30")).WantOK()
	id := held(b, "ch_2", "40")
	lead.Approve(id).WantRefused("bad_assertion")
	b.WantRefunded(3000)
	lead.Counter++
	lead.Approve(id).WantOK()
	b.WantRefunded(7000)
}

func TestOneAssertionApprovesSeveralRequestsOrNone(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds+`per_day = "100.00"`)
	lead := b.SignedIn("lead")
	one, two, gone := held(b, "ch_1", "30"), held(b, "ch_2", "40"), held(b, "ch_3", "26")
	signed := lead.Sign(phone.Approval(one, two, gone))
	b.As(brokertest.Support).Cancel(gone).WantRefused("canceled")
	lead.Send(signed).WantRefused("canceled")
	b.WantRefunded(0)

	lead.Approve(one, two).WantOK()
	b.WantRefunded(7000)
	// No approval lifts a budget, however many it covers.
	lead.Approve(held(b, "ch_3", "27"), held(b, "ch_2", "27")).WantOK("over_budget")
	b.WantRefunded(9700)
	if votes := b.Records(audit.Approve); len(votes) != 4 || len(votes[0].Countersignature.Batch) != 2 {
		t.Errorf("the log has %+v", votes)
	}
}

func TestASignedApprovalDiesWithTheSwitchThePolicyTheFactsAndTheRequest(t *testing.T) {
	t.Parallel()
	for reason, meanwhile := range map[string]func(*brokertest.Broker){
		"killed": func(b *brokertest.Broker) {
			b.Kill(brokertest.Everyone)
			b.Resume(brokertest.Everyone)
		},
		"stale":         func(b *brokertest.Broker) { b.ChangePolicy(`"25.00"`, `"20.00"`) },
		"expired":       func(b *brokertest.Broker) { b.Advance(3 * time.Minute) },
		"not_signed_in": func(b *brokertest.Broker) { b.RevokeKeys("lead") },
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds+`pending_for = "2m"`)
			lead := b.SignedIn("lead")
			signed := lead.Sign(phone.Approval(held(b, "ch_1", "30")))
			meanwhile(b)
			lead.Send(signed).WantRefused(reason)
			b.WantRefunded(0)
		})
	}
	t.Run("facts", func(t *testing.T) {
		t.Parallel()
		b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
		lead := b.SignedIn("lead")
		signed := lead.Sign(phone.Approval(held(b, "ch_1", "30")))
		_, err := b.Stripe.OutsideRefund("ch_1", 100)
		b.Must(err)
		lead.Send(signed).WantOK(`"reason":"stale"`)
		b.WantRefunded(100)
	})
}

func TestAQuorumMixesMethodsAndCountsAPersonOnce(t *testing.T) {
	t.Parallel()
	grant := strings.Replace(testbed.Refunds, `["oncall"]`, `["lead", "oncall"]`, 1) + "quorum = 2\n"
	b := brokertest.StartWithPage(t, withLeads+grant)
	lead, secondKey := b.SignedIn("lead"), b.SignedIn("lead")
	id := held(b, "ch_1", "30")
	again := secondKey.Sign(phone.Approval(id))
	lead.Approve(id).WantOK(`"status":"pending"`)
	secondKey.Send(again).WantRefused("already_approved")
	b.SignedIn("deputy").Post("sign.begin", phone.Approval(id)).WantRefused("not_found")
	b.WantRefunded(0)
	b.As(brokertest.Oncall).Approve(id).Want(client.Done)
	b.WantRefunded(3000)
	b.Records()
}

func TestAGrantsMethodsNarrowAnApprovers(t *testing.T) {
	t.Parallel()
	people := testbed.PeopleWithKey("[approver.oncall]", `methods = ["passkey", "code", "terminal"]`)
	b := brokertest.StartWithPage(t, people+testbed.Refunds+"methods = 'passkey'\n"+testbed.OthersRefunds)
	oncall := b.As(brokertest.Oncall)
	id := held(b, "ch_1", "30")
	oncall.Operate(operator.Message{Op: "approve", ID: id, Method: policy.Terminal}).WantRefused("method_not_allowed")
	oncall.SendCode(id).WantRefused("method_not_allowed")
	b.WantRefunded(0)
	b.SignedIn("oncall").Approve(id).WantOK()
	b.WantRefunded(3000)

	id = b.As(brokertest.Other).Refund("ch_2", "40").Want(client.Pending).ID
	oncall.Operate(operator.Message{Op: "approve", ID: id, Method: policy.Terminal}).Want(client.Done)
	if votes := b.Records(audit.Approve); votes[1].Method != "terminal" || !strings.Contains(oncall.Show(id).Outcome, "weaker") {
		t.Errorf("the log has %+v, and the approver sees %q", votes[1], oncall.Show(id).Outcome)
	}
}

func TestAPasskeyMakesAReusableApprovalAndSettlesAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds+"reusable_uses = 3\n")
	lead := b.SignedIn("lead")
	reuse := phone.Approval(held(b, "ch_1", "30"))
	reuse.Uses, reuse.For = 4, time.Hour
	lead.Post("sign.begin", reuse).WantRefused("not_reusable")
	reuse.Uses = 3
	lead.Send(lead.Sign(reuse)).WantOK()
	b.Refund("ch_1", "29").Want(client.Done)
	lead.Get("/").WantOK("uses left: 1")
	lead.Post("revoke", operator.Message{ID: reuse.IDs[0]}).WantOK()
	id := held(b, "ch_1", "28")
	b.WantRefunded(5900)

	b.Stripe.Arm(simulator.Fault{Kind: simulator.FailBefore, Method: "POST", Path: "/v1/refunds", Times: -1})
	lead.Approve(id).WantOK()
	b.Kill("support") // So that it is not sent again.
	b.Eventually("its outcome is unknown", func() bool { return b.Stored(id).Status == request.Unknown })
	signed := lead.Sign(relay.Message{IDs: []string{id}, Verdict: audit.WasDone})
	signed.Verdict = audit.WasNotDone
	lead.Send(signed).WantRefused("bad_assertion")
	lead.Send(lead.Sign(signed)).WantOK(`"status":"failed"`)
	outcomes := b.Records(audit.Outcome)
	if last := outcomes[len(outcomes)-1]; last.By != "lead" || last.Countersignature == nil {
		t.Errorf("the log has %+v", last)
	}
}

func TestOnlyTheGatewaysAccountRelaysAndItsWordIsWorthNothing(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
	lead := b.SignedIn("lead")
	id := held(b, "ch_1", "30")
	signed := lead.Sign(phone.Approval(id))
	signed.Op, signed.Session = "sign.finish", lead.Cookies[0].Value
	for _, role := range []brokertest.Role{brokertest.Support, brokertest.Oncall, brokertest.Admin} {
		b.As(role).Send(wire.GatewaySocket, signed).WantRefused("unknown_account")
	}
	gateway := b.As(brokertest.Gateway)
	for _, op := range []string{"overview", "show", "deny", "kill", "away", "revoke"} {
		gateway.Send(wire.GatewaySocket, operator.Message{Op: op, ID: id, By: "lead"}).WantRefused("not_signed_in")
	}
	gateway.Send(wire.GatewaySocket, operator.Message{Op: "approve", ID: id, By: "lead"}).WantRefused("invalid")
	gateway.Named("lead").Deny(id).WantRefused("not_an_approver")
	b.WantRefunded(0)
	gateway.Send(wire.GatewaySocket, signed).WantOK()
	b.WantRefunded(3000)
}

func TestAMisspeltMethodDoesNotPassForOneOfHTTPs(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+`
[[grant]]
id = "post"
subject = "support"
purpose = "remediation"
action = "net.connect"
resource = "https://desk.example/**"
methods = ["post", "PURGE", "passkey"]
approvers = ["lead"]
`)
	b.Edit(b.Policy, `"PURGE", "passkey"`, `"PURGE", "passkeys"`)
	if _, err := b.Apply(); err == nil || !strings.Contains(err.Error(), `"passkeys" is not`) {
		t.Errorf("applying it: %v", err)
	}
}
