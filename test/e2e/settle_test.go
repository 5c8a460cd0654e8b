package e2e

import (
	"slices"
	"strings"
	"testing"

	"countersign/internal/request/operator"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestManyUnknownOutcomesAreSettledAtOnce(t *testing.T) {
	t.Parallel()
	const many = 100 // as many as a subject may have by default
	site := newNetSite(t)
	posts := netGrant("site", "net.connect", site.URL+"/*", netUnattended+`methods = ["POST"]`)
	b := testbed.Start(t, testbed.People+posts+strings.NewReplacer(`"site"`, `"theirs"`, `"support"`, `"other"`).Replace(posts))
	post := func(as testbed.Account, path string) testbed.Result {
		return b.Run(as, "request", "--json", "net.connect", "--method", "POST", "--url", site.URL+path)
	}
	settle := func(as testbed.Account, args ...string) testbed.Result {
		return b.Run(as, "approve", append([]string{"settle", "--by", "oncall"}, args...)...)
	}
	kept := post(testbed.Agent, "/kept").Want(0).ID
	var ids []string
	for range many {
		ids = append(ids, post(testbed.Agent, "/lost").Want(7).ID)
	}
	theirs := post(testbed.Agent2, "/lost").Want(7).ID

	settle(testbed.Operator, ids[0], ids[1], "--outcome", "done").Want(0, ids[0]+" done (settled)", ids[1]+" done (settled)")
	var some struct {
		Settled []client.Answer
		Errors  []client.Error
	}
	settle(testbed.Operator, kept, ids[2], "--outcome", "done", "--json").Want(1).Decode(&some)
	if len(some.Settled) != 1 || some.Settled[0].ID != ids[2] || len(some.Errors) != 1 || some.Errors[0].ID != kept {
		t.Fatalf("got %+v", some)
	}

	all := []string{"--all", "--subject", "support", "--outcome", "failed"}
	settle(testbed.Operator, "--outcome", "failed").Want(2, "--all")
	settle(testbed.Operator, "--all", "--outcome", "failed").Want(2, "--subject")
	settle(testbed.Operator, append(all, ids[3])...).Want(2, "not both")
	settle(testbed.Operator, ids[3], "--subject", "other", "--outcome", "failed").Want(2, "need --all")
	settle(testbed.Operator, append(all, "--action", "")...).Want(2, "no action")
	settle(testbed.Stranger, all...).Want(4)
	settle(testbed.Operator, append(all, "--action", "stripe.refund")...).Want(0, "recorded 0 unknown outcomes")
	var settled operator.Settled
	settle(testbed.Operator, append(all, "--action", "net.connect", "--json")...).Want(0).Decode(&settled)

	outcomes := map[string]int{}
	for _, r := range b.Records(audit.Outcome) {
		if r.Reason == "settled" && r.By == "oncall" && slices.Contains(ids, r.Request) {
			outcomes[r.Status]++
		}
	}
	if settled.Count != many-3 || outcomes["done"] != 3 || outcomes["failed"] != many-3 {
		t.Fatalf("it says %+v, and the log %v", settled, outcomes)
	}
	b.Run(testbed.Agent2, "request", "status", theirs).Want(7)
	site.got(t, append([]string{"POST /kept"}, slices.Repeat([]string{"POST /lost"}, many+1)...)...)
	post(testbed.Agent, "/kept").Want(0)
}

func TestSettlingAllLeavesAPaymentThatStripeMayYetMake(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Stripe.Configure(simulator.StripeOptions{Rule: simulator.RequireApproval})
	id := b.Refund("ch_1", "10").Want(7).ID
	settle := []string{"settle", "--by", "oncall", "--outcome", "failed"}
	b.Run(testbed.Operator, "approve", append(settle, "--all", "--subject", "support")...).Want(0, "recorded 0 unknown outcomes", "left 1 payment")
	b.Run(testbed.Operator, "approve", "list").Want(0, id)
	b.Run(testbed.Operator, "approve", append(settle, id)...).Want(0, "failed (settled)")
}

func TestWaitAndTheHookOutlastTheLimitOnOperations(t *testing.T) {
	t.Parallel()
	people := strings.Replace(testbed.People, "account = 61002\n", "account = 61002\noperations_per_minute = 20\n", 1)
	b := testbed.Start(t, people+testbed.Refunds+netGrant("ls", "host.use", "Bash/ls", "commands = \"ls\"\napprovers = \"oncall\""))
	id := b.Refund("ch_1", "5").Want(0).ID
	useUp := func() {
		b.Eventually("the limit is met", func() bool { return b.Request("status", id).Reason == "rate_limited" })
	}
	useUp()
	b.Request("wait", id).Want(0, `"status":"done"`)

	useUp()
	hook := finishLater(b, bashHook(b, "ls"))
	b.Approve(b.NextHeld()).Want(0)
	if got := hostDoes(hook()); got != "allow" {
		t.Fatalf("after an approval, the host would %s", got)
	}

	useUp()
	b.Finish(bashHook(b, "ls", "--wait", "1ms")).Want(2, "is canceled")
	b.Run(testbed.Operator, "approve", "list").Want(0, "Nothing waits")
}
