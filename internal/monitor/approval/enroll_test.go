package approval_test

import (
	"strings"
	"testing"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/relay"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
	"countersign/test/brokertest"
	"countersign/test/phone"
	"countersign/test/testbed"
)

func TestALinkWorksOnceExpiresAndIsReplacedByTheNext(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
	late := b.Invite("lead")
	b.Advance(16 * time.Minute)
	b.NewPhone().Enroll(late).WantRefused("bad_link")
	replaced, link := b.Invite("lead"), b.Invite("lead")
	b.NewPhone().Enroll(replaced).WantRefused("bad_link")

	careless := b.NewPhone()
	careless.Flags = phone.Present
	careless.Enroll(link).WantRefused("bad_assertion")
	lead, thief := b.NewPhone(), b.NewPhone()
	lead.Enroll(link).WantOK(audit.KeyName(lead.Public()))
	thief.Enroll(link).WantRefused("bad_link")
	thief.SignIn().WantRefused("no_passkey")
	lead.SignIn().WantOK()

	// One key would otherwise be two people's votes.
	lead.Enroll(b.Invite("deputy")).WantRefused("bad_assertion")
	var logged []string
	for _, r := range b.Records(audit.Passkey) {
		logged = append(logged, r.Reason+" "+r.Detail["approver"])
	}
	if want := "invited lead,invited lead,invited lead,enrolled lead,invited deputy"; strings.Join(logged, ",") != want {
		t.Errorf("the log has %q", logged)
	}
}

func TestAPasskeyNeedsTheAdminsWhereThereAreAny(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds+"[admin]\napprovers = [\"lead\"]\n")
	enroll := func(name string) (*phone.Phone, string) {
		p := b.NewPhone()
		var enrolled relay.Enrolled
		p.Enroll(b.Invite(name)).Decode(&enrolled)
		return p, enrolled.Request
	}
	deputy, deputys := enroll("deputy")
	deputy.SignIn().WantRefused("no_passkey")
	lead := b.SignedIn("lead") // Nobody could approve the first admin's first key.
	spare, spares := enroll("lead")
	spare.SignIn().WantRefused("no_passkey")

	lead.Get("/r/" + deputys).WantOK(audit.KeyName(deputy.Public()))
	lead.Approve(deputys).WantOK(`"status":"done"`)
	lead.Deny(spares, "").WantOK()
	deputy.SignIn().WantOK()
	spare.SignIn().WantRefused("no_passkey")
	deputy.Approve(held(b, "ch_1", "30")).WantOK()
	b.WantRefunded(3000)
	b.Records()
	b.As(brokertest.Support).Submit("approver.enroll", nil).Want(client.Denied)
}

func TestASessionEndsWithTimeItsKeyItsApproverOrSigningOut(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
	signedIn := func(p *phone.Phone) bool { return strings.Contains(p.Get("/").WantOK().Body, "You are ") }
	for name, end := range map[string]func(*phone.Phone){
		"time":        func(*phone.Phone) { b.Advance(15 * 24 * time.Hour) },
		"revoking":    func(*phone.Phone) { b.RevokeKeys("lead") },
		"signing out": func(p *phone.Phone) { p.Post("signout", relay.Message{}).WantOK() },
	} {
		p := b.SignedIn("lead")
		before := signedIn(p)
		end(p)
		if !before || signedIn(p) {
			t.Errorf("%s: signed in before is %v, and after %v", name, before, signedIn(p))
		}
	}

	// Whoever is next given the name does not inherit the key.
	deputy := b.SignedIn("deputy")
	b.Edit(b.Policy, `["lead", "deputy"]`, `["lead"]`)
	b.ChangePolicy("[approver.deputy]", "[approver.other]")
	b.ChangePolicy("[approver.other]", "[approver.deputy]")
	if signedIn(deputy) {
		t.Error("a removed approver is still signed in")
	}
	deputy.SignIn().WantRefused("no_passkey")
}

func TestTheTerminalMethodIsNeverOpenToAnAgent(t *testing.T) {
	t.Parallel()
	people := testbed.PeopleWithKey("[approver.oncall]", `methods = ["terminal", "passkey"]`)
	b := brokertest.StartWithPage(t, people+testbed.Refunds)
	id := held(b, "ch_1", "30")
	by := func(role brokertest.Role, method policy.Method) brokertest.Reply {
		return b.As(role).Named("oncall").Operate(operator.Message{Op: "approve", ID: id, Method: method})
	}
	by(brokertest.Support, policy.Terminal).WantRefused("not_an_approver")
	by(brokertest.Admin, policy.Terminal).WantRefused("not_an_approver")

	b.Edit(b.Policy, "account = 61003", "account = 61002")
	if _, err := b.Apply(); err == nil || !strings.Contains(err.Error(), "could then approve its own requests") {
		t.Errorf("a shared account: %v", err)
	}
	b.WantRefunded(0)
	by(brokertest.Oncall, policy.Terminal).Want(client.Done)
	b.WantRefunded(3000)
}

func TestTheGatewaysAccountIsNobodyElses(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.LeadsRefunds)
	for _, account := range []string{"61004", "61005"} {
		b.Edit(b.Policy, account, "61008")
		if _, err := b.Apply(); err == nil || !strings.Contains(err.Error(), "has the account of the gateway") {
			t.Errorf("in place of %s: %v", account, err)
		}
		b.ChangePolicy("61008", account)
	}
}

func TestRevokingAKeyEndsAllThatItBegan(t *testing.T) {
	t.Parallel()
	twoPeople := strings.Replace(testbed.OthersRefunds, `["oncall"]`, `["lead", "oncall"]`, 1) + "quorum = 2\n"
	b := brokertest.StartWithPage(t, withLeads+twoPeople+testbed.LeadsRefunds+"reusable_uses = 5\n[admin]\napprovers = [\"lead\"]\n")
	lead := b.SignedIn("lead")
	reuse := phone.Approval(held(b, "ch_1", "30"))
	reuse.Uses, reuse.For = 5, time.Hour
	lead.Send(lead.Sign(reuse)).WantOK()
	b.Refund("ch_1", "29").Want(client.Done)
	halfApproved := b.As(brokertest.Other).Refund("ch_2", "40").Want(client.Pending).ID
	lead.Approve(halfApproved).WantOK()
	var spare relay.Enrolled
	b.NewPhone().Enroll(b.Invite("lead")).Decode(&spare)

	b.RevokeKeys("lead")
	held(b, "ch_1", "28")
	b.As(brokertest.Oncall).Approve(halfApproved).WantRefused("stale")
	b.WantRefunded(5900)
	if r := b.Stored(spare.Request); r.Reason != "canceled" {
		t.Errorf("the key that waited is %s", r.Status)
	}
	b.Records()
}

func TestAPolicyThatTheAdminsApproveEndsARemovedApproversKeys(t *testing.T) {
	t.Parallel()
	b := brokertest.StartWithPage(t, withLeads+testbed.Refunds+"[admin]\napprovers = [\"lead\"]\n")
	lead, deputy := b.SignedIn("lead"), b.NewPhone()
	var enrolled relay.Enrolled
	deputy.Enroll(b.Invite("deputy")).Decode(&enrolled)
	lead.Approve(enrolled.Request).WantOK()
	deputy.SignIn().WantOK()
	for _, names := range [][2]string{{"deputy]", "spare]"}, {"spare]", "deputy]"}} {
		b.Edit(b.Policy, names[0], names[1])
		applied, err := b.Apply()
		b.Must(err)
		lead.Approve(applied.Request.ID).WantOK(`"status":"done"`)
	}
	deputy.SignIn().WantRefused("no_passkey")
}
