//go:build linux

package desk

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

const customers = "[[egress]]\nto = \"*@customers.example\"\n"

func (a agent) mail(to string) testbed.Result {
	return a("message.send", "--to", to, "--body", "Hello")
}

func buyer(n int) string { return fmt.Sprintf("buyer%d@customers.example", n) }

func wantMails(b *testbed.Bed, n int) {
	b.T.Helper()
	if got := len(b.SMTP.Emails()); got != n {
		b.T.Fatalf("%d emails went, want %d", got, n)
	}
}

func TestCallsPerDayHoldsAgainstARushARenameAndACrash(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+customers+grant("message.send", "*", "calls_per_day = 5"))
	support := agent(b.Request)
	support.mail("stranger@outside.example").Want(4, "destination_denied")
	var all sync.WaitGroup
	for n := range 20 {
		all.Go(func() { support.mail(buyer(n)) })
	}
	all.Wait()
	wantMails(b, 5)

	b.Edit(b.Policy, `id = "`, `id = "renamed-`)
	apply(b)
	b.Stop(syscall.SIGKILL)
	b.Start()
	support.mail(buyer(50)).Want(4, "over_count")
	b.Edit(b.Policy, "calls_per_day = 5", "calls_per_day = 2")
	b.Run(testbed.Admin, "broker", "policy", "check", "--against-log").Want(0, "over_count")
	b.Edit(b.Policy, "calls_per_day = 2", "calls_per_day = 6")
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0, "may widen")
	support.mail(buyer(50)).Want(0)
	wantMails(b, 6)
}

func TestPastItsUnattendedCallsAPersonIsNeededAndNoApprovalLiftsALimit(t *testing.T) {
	t.Parallel()
	mails := grant("message.send", "*", "unattended_calls_per_day = 2", byOncall)
	theirs := strings.NewReplacer(`"support"`, `"other"`, `id = "`, `id = "other-`).Replace(mails)
	b := testbed.Start(t, testbed.People+customers+mails+theirs+"[[limit]]\nsubject = \"support\"\ncalls_per_day = 3\n")
	support := agent(b.Request)
	support.mail(buyer(1)).Want(0)
	support.mail(buyer(2)).Want(0)
	third, fourth := support.mail(buyer(3)).Want(5), support.mail(buyer(4)).Want(5)
	b.Approve(third.ID).Want(0)
	b.Approve(fourth.ID).Want(4, "over_count")
	b.Run(testbed.Agent2, "request", "message.send", "--to", buyer(5), "--body", "Hello").Want(0)
	wantMails(b, 4)
}

func TestEachToolAndEachRunHasItsOwnCount(t *testing.T) {
	b, a, _ := startDesk(t, inRuns+grant("tool.call", "desk/order", "calls_per_run = 1")+grant("tool.call", "desk/search", "calls_per_run = 1"))
	for range 2 {
		support := startRun(b, "Read order 1, and find teapots.")
		support.call("desk/order", `{"order_id": 1}`).Want(0)
		support.call("desk/search", `{"q": "teapots"}`).Want(0)
		support.call("desk/order", `{"order_id": 1}`).Want(4, "over_count")
		a.got("GET /api/orders/1", "GET /api/orders?limit=2&q=teapots")
	}
}

func TestCallWithASecretCountsOnce(t *testing.T) {
	t.Parallel()
	a := newAPI(t)
	b := testbed.New(t, testbed.People+grant("net.connect", "**", `addresses = "127.0.0.1"`)+grant("secret.use", "key")+
		fmt.Sprintf("[secret.key]\norigins = %q\n[[limit]]\ncalls_per_day = 3\n[[limit]]\naction = \"secret.use\"\ncalls_per_day = 2\n", a.URL))
	store(b, "key", key)
	b.Start()
	for _, exit := range []int{0, 0, 4} {
		b.Request("net.connect", "--url", a.URL, "--secret", "key").Want(exit)
	}
	b.Request("net.connect", "--url", a.URL).Want(0)
	b.Request("net.connect", "--url", a.URL).Want(4, "over_count")
	a.got("GET /", "GET /", "GET /")
}

const orders = "[records.order]\nsource = \"orders.csv\"\nkey = \"name\"\ntrusted = [\"charge\", \"total\", \"email\"]\n"

var mayRead = grant("record.read", "*/*")

func withOrders(t *testing.T, policy, csv string) *testbed.Bed {
	t.Parallel()
	b := testbed.New(t, policy)
	b.Write("etc/orders.csv", csv, testbed.Broker, 0o600)
	b.Start()
	return b
}

func TestEgressCanAllowOnlyWhatTheRunHasRead(t *testing.T) {
	staff := strings.Replace(orders, "records.order", "records.staff", 1)
	standing := strings.NewReplacer(`"support"`, `"other"`, `id = "`, `id = "other-`).Replace(grant("message.send", "*"))
	b := withOrders(t, inRuns+orders+staff+mayRead+grant("message.send", "*", `bounded = "*"`)+standing+"[[egress]]\nfrom = \"order/*\"\n",
		"name,charge,total,email,note\n1,ch_1,1,One@a.example,note@b.example\n2,ch_2,1,two@a.example,\n")
	support := startRun(b, "Mail the buyers of order 1 and staff 2, and task@c.example.")
	support.mail("one@a.example").Want(4, "destination_denied")
	support.read("order/1").Want(0)
	support.read("staff/2").Want(0)
	for _, to := range []string{"note@b.example", "two@a.example", "task@c.example"} {
		support.mail(to).Want(4, "destination_denied")
	}
	startRun(b, "Another task.").mail("one@a.example").Want(4, "destination_denied")
	b.Run(testbed.Agent2, "request", "message.send", "--to", "one@a.example", "--body", "Hello").Want(4, "destination_denied")
	wantMails(b, 0)
	support.mail("One@a.example").Want(0)
	wantMails(b, 1)
}

func TestRefundNeedsTheTaskOrTheLauncherToNameIt(t *testing.T) {
	b := withOrders(t, inRuns+orders+mayRead+grant("stripe.refund", "ch_*", `currency = "USD"; task_words = "refund*"`), "name,charge,total\n1,ch_1,80.00\n")
	for i, c := range []struct {
		task, only string
		exit       int
	}{{"Where is order 1?", "", 4}, {"Where is order 1?", "stripe.*", 4}, {"Refund order 1.", "", 0}, {"Put order 1 right.", "stripe.refund", 0}} {
		var flags []string
		if c.only != "" {
			flags = []string{"--only", "record.read", "--only", c.only}
		}
		support := startRun(b, c.task, flags...)
		support.read("order/1").Want(0)
		support("stripe.refund", "--charge", "ch_1", "--amount", fmt.Sprint(i+1), "--currency", "USD").Want(c.exit)
	}
	if got := b.Stripe.Refunded(""); got != 700 {
		t.Fatal(got)
	}
}
