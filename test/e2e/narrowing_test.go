package e2e

import (
	"fmt"
	"os"
	"testing"

	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestRemovingACappedToolGrantAboveAWiderOneNeedsAnAdmin(t *testing.T) {
	t.Parallel()
	capped := pluginGrant("capped", "support", "tool.call", "p/pay", pluginOpen+"\namount = \"amount\"\ncurrency = \"USD\"\nmax_amount = \"50.00\"")
	wide := pluginGrant("wide", "support", "tool.call", "p/*", pluginOpen)
	b := newPluginBed(t, capped+wide+"[admin]\napprovers = \"oncall\"\n").installed()
	const large = `{"amount":"9999.00"}`
	b.tool("pay", large).Want(4, "over_max_amount")

	b.Edit(b.Policy, capped, "")
	applyAsAdmin(b.Bed).Want(5, "may widen: removes grant capped", "version 1 stays active")
	b.tool("pay", large).Want(4, "over_max_amount")
	b.wantReceived("a")

	b.Approve(requestedPolicy(b.Bed)).Want(0)
	b.tool("pay", large).Want(0)
	b.wantReceived("a", "pay "+large)

	// With nothing behind it, a grant goes at once.
	b.Edit(b.Policy, wide, "")
	applyAsAdmin(b.Bed).Want(0, "narrows:   removes grant wide", "version 3 is active")
	b.tool("pay", `{"amount":"1.00"}`).Want(4, "no_grant")
	b.wantReceived("a", "pay "+large)
}

func TestWideningANewInstallationNeedsAPerson(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "")
	b.Must(os.Remove(b.Config))
	b.Must(os.Remove(b.Policy))
	b.Run(testbed.Admin, "broker", "init").Want(0, "needs a code")
	for _, edit := range [][3]string{
		{b.Config, `"/var/lib/countersign"`, fmt.Sprintf("%q", b.State)},
		{b.Config, `"/run/countersign"`, fmt.Sprintf("%q", b.Public)},
		{b.Config, "\n[twilio]\n", fmt.Sprintf("\n[twilio]\nbase_url = %q\n", b.Twilio.URL)},
		{b.Config, "\n[stripe]\n", fmt.Sprintf("\n[stripe]\nbase_url = %q\n", b.Stripe.URL)},
		{b.Config, `account_sid = ""`, fmt.Sprintf("account_sid = %q", simulator.TwilioAccountSID)},
		{b.Config, `verify_service = ""`, fmt.Sprintf("verify_service = %q", simulator.TwilioVerifyService)},
		{b.Policy, `account = ""`, fmt.Sprintf("account = %d", testbed.Agent)},
		{b.Policy, `account = ""`, fmt.Sprintf("account = %d", testbed.Operator)},
		{b.Policy, `phone = ""`, fmt.Sprintf("phone = %q", testbed.Phone)},
	} {
		b.Edit(edit[0], edit[1], edit[2])
	}
	b.Start()
	b.Edit(b.Policy, `approve_above = "25.00"`, `approve_above = "20.00"`)
	applyAsAdmin(b).Want(0, "version 2 is active")

	b.Edit(b.Policy, `approve_above = "20.00"`, `approve_above = "90.00"`)
	applyAsAdmin(b).Want(5, "version 2 stays active")
	b.Approve(requestedPolicy(b)).Want(0)
	b.Refund("ch_1", "80").Want(0)
	wantRefunded(b, "", 8000)
}
