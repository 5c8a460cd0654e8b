package e2e

import (
	"syscall"
	"testing"

	"countersign/internal/host/effects/schedule"
	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestScheduleNeedsAPersonAndEachFiringIsDecided(t *testing.T) {
	t.Parallel()
	const keys = "resource = \"fs.write\"\napprovers = [\"oncall\"]\nmax_lifetime = \"1h\"\n"
	b := workspaceBed(t, fileGrant("fs.write", "resource = \"pub/*\"\napprovers = [\"oncall\"]")+fileGrant("fs.read", `resource = "**"`)+
		fileGrant("schedule.create", keys+"max_schedules = 1")+fileGrant("schedule.modify", keys)+fileGrant("schedule.list", ""))
	b.Start()
	const args = `{"path":"pub/a","content":"tick"}`
	create := func(name, action, args, every, lasts string) testbed.Result {
		return b.Request("schedule.create", "--name", name, "--action", action, "--args", args, "--every", every, "--lasts", lasts)
	}
	create("s", "fs.read", `{"path":"pub/a"}`, "1s", "9m").Want(4, "no_grant")
	create("s", "schedule.list", `{}`, "1s", "9m").Want(4)
	create("s", "fs.write", args, "1m", "2h").Want(4, "over_limit")
	create("s", "fs.write", args, "1s", "1h").Want(4, "over_limit")
	create("s", "fs.write", `{"path":"pub/a","content":"\u0068dl_0123456789abcdef01234567"}`, "1s", "9m").Want(4, "handle_in_schedule")
	id := create("s", "fs.write", args, "1s", "9m").Want(5).ID
	b.Run(testbed.Operator, "approve", "show", id).Want(0, `--content "tick"`)
	b.Approve(id).Want(0)
	create("t", "fs.write", args, "1s", "9m").Want(4, "over_limit")
	var list struct {
		Schedules []struct {
			Last, Next string
			Fired      int
		}
	}
	look := func() { b.Run(testbed.Admin, "broker", "schedule", "list", "--json").Want(0).Decode(&list) }
	b.Eventually("it fires", func() bool { look(); return list.Schedules[0].Fired > 0 })
	b.Stop(syscall.SIGKILL)
	b.Start()
	for range 2 {
		next := list.Schedules[0].Next
		b.Eventually("a turn passes", func() bool { look(); return list.Schedules[0].Next != next })
	}
	if holds := b.Records(audit.Hold); len(holds) != 2 {
		t.Fatalf("pending firings piled up: %+v", holds)
	}
	mustHoldOnDisk(b, "ws/pub/a", "one\n")
	b.Approve(list.Schedules[0].Last).Want(0)
	mustHoldOnDisk(b, "ws/pub/a", "tick")
	b.Eventually("it fires again", func() bool { look(); return list.Schedules[0].Fired == 2 })
	b.Request("schedule.list").Want(0, id)
	change := b.Request("schedule.modify", "--name", "s", "--cancel", "yes").Want(5).ID
	b.Run(testbed.Operator, "approve", "deny", list.Schedules[0].Last, "--denied-by", "oncall")
	b.Approve(change).Want(0, `"canceled"`)
	b.Run(testbed.Admin, "broker", "schedule", "cancel", id, "--by", "admin").Want(1, "no schedule")
	b.Export()
}

const refundEachTurn = `{"charge":"ch_1","amount":"1","currency":"USD"}`

func scheduleGrants() string {
	return fileGrant("schedule.create", `approvers = ["oncall"]`) + fileGrant("schedule.modify", "approvers = [\"oncall\"]\nmax_lifetime = \"1h\"")
}

func scheduleCall(name, action, args, every string) []string {
	return []string{"schedule.create", "--name", name, "--action", action, "--args", args, "--every", every, "--lasts", "9m"}
}

// approvedSchedule has a person approve what the agent asked for, and returns the request's id.
func approvedSchedule(b *testbed.Bed, asked testbed.Result) string {
	b.T.Helper()
	b.Approve(asked.Want(5).ID).Want(0)
	return asked.ID
}

// scheduleNamed returns the zero View if there is no such schedule.
func scheduleNamed(b *testbed.Bed, name string) schedule.View {
	b.T.Helper()
	var list struct{ Schedules []schedule.View }
	b.Run(testbed.Admin, "broker", "schedule", "list", "--json").Want(0).Decode(&list)
	for _, s := range list.Schedules {
		if s.Name == name {
			return s
		}
	}
	return schedule.View{}
}

func awaitFirings(b *testbed.Bed, name string, n int) (s schedule.View) {
	b.T.Helper()
	b.Eventually(name+" fires", func() bool { s = scheduleNamed(b, name); return s.Fired >= n })
	return s
}

// mustRefundOncePerTurn compares a schedule's count of turns with what reached Stripe.
// They differ while a turn is under way, and for good after a repeat.
func mustRefundOncePerTurn(b *testbed.Bed, name string) {
	b.T.Helper()
	b.Eventually("each turn has paid exactly once", func() bool {
		turns := scheduleNamed(b, name).Fired
		return len(b.Stripe.Refunds()) == turns
	})
}

func TestScheduleChangesOnlyOnceAPersonApproves(t *testing.T) {
	t.Parallel()
	b := workspaceBed(t, fileGrant("fs.write", `approval = "never"`)+scheduleGrants())
	b.Start()
	approvedSchedule(b, b.Request(scheduleCall("s", "fs.write", `{"path":"pub/a","content":"old"}`, "8m")...))
	modify := func(args ...string) testbed.Result {
		return b.Request(append([]string{"schedule.modify", "--name", "s"}, args...)...)
	}
	modify("--lasts", "2h").Want(4, "over_limit")
	modify("--every", "1s", "--lasts", "1h").Want(4, "over_limit")
	modify("--every", "1s", "--cancel", "yes").Want(2, "either")
	change := modify("--every", "1s", "--args", `{"path":"pub/a","content":"new"}`).Want(5)
	rival := modify("--lasts", "30m").Want(5)
	b.Run(testbed.Operator, "approve", "show", change.ID).Want(0, `"old"`, `"new"`)
	if s := scheduleNamed(b, "s"); s.Every != "8m" || s.Call.Args.Get("content") != "old" {
		t.Fatalf("it changed unapproved: %+v", s)
	}
	approvedSchedule(b, change)
	before := awaitFirings(b, "s", 2)
	mustHoldOnDisk(b, "ws/pub/a", "new")
	b.Approve(rival.ID).Want(4, "stale")
	approvedSchedule(b, modify("--lasts", "12m"))
	if after := scheduleNamed(b, "s"); !after.Expires.After(before.Expires) || after.Every != "1s" || after.ID != before.ID {
		t.Fatalf("%+v became %+v", before, after)
	}
}

func TestAdministratorCancelsAScheduleAndItsWaitingFiring(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+scheduleGrants())
	id := approvedSchedule(b, b.Request(scheduleCall("s", "stripe.refund", `{"charge":"ch_1","amount":"30","currency":"USD"}`, "1s")...))
	waiting := awaitFirings(b, "s", 1).Last
	code := b.CodeFor(waiting, "oncall")
	b.Run(testbed.Agent, "broker", "schedule", "cancel", id, "--by", "agent").Want(1)
	b.Request("status", waiting).Want(5)
	b.Run(testbed.Admin, "broker", "schedule", "cancel", id, "--by", "admin").Want(0)
	b.Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", waiting)
	b.Request("status", waiting).Want(4, "canceled")
	if ended := b.Records(audit.Revoke); len(ended) != 1 || ended[0].By != "admin" || scheduleNamed(b, "s").ID != "" || b.Stripe.Refunded("ch_1") != 0 {
		t.Fatalf("refunded %d; the log has %+v", b.Stripe.Refunded("ch_1"), ended)
	}
}

func TestScheduleMadeInARunCarriesOnlyTracedValues(t *testing.T) {
	t.Parallel()
	b := newHelpdesk(t)
	b.Edit(b.Policy, "[[grant]]", scheduleGrants()+"[[grant]]")
	b.Start()
	run := openHelpdeskRun(b, "Refund order 1001")
	run.read("order/1001").Want(0)
	run.ask(scheduleCall("s", "stripe.refund", `{"charge":"ch_2","amount":"1","currency":"USD"}`, "1s")...).Want(4, "untrusted_argument")
	approvedSchedule(b, run.ask(scheduleCall("s", "stripe.refund", refundEachTurn, "1s")...))
	awaitFirings(b, "s", 1)
	if traced, injected := b.Stripe.Refunded("ch_1"), b.Stripe.Refunded("ch_2"); traced == 0 || injected != 0 {
		t.Fatalf("refunded %d and %d", traced, injected)
	}
	for _, r := range b.Records(audit.Claim) {
		if r.Action == "stripe.refund" && (r.Run != "" || r.Purpose != "remediation") {
			t.Fatalf("a firing was claimed as %+v", r)
		}
	}
}

func TestFiringCutShortBySIGKILLIsNotRepeated(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+scheduleGrants())
	made := b.Stripe.Arm(simulator.Fault{Kind: simulator.HoldAfter, Method: "POST", Path: "/v1/refunds"})
	defer made.Release()
	approvedSchedule(b, b.Request(scheduleCall("s", "stripe.refund", refundEachTurn, "1s")...))
	<-made.Reached()
	b.Stop(syscall.SIGKILL)
	b.Start()
	awaitFirings(b, "s", 3)
	mustRefundOncePerTurn(b, "s")
}

func TestFleetFiresEachTurnOnceAndOnTheHostWithTheFiles(t *testing.T) {
	t.Parallel()
	hosts, _ := fleetOf(workspaceBed(t, testbed.Refunds+fileGrant("fs.write", `approval = "never"`)+scheduleGrants()), 2)
	home, other := hosts[0], hosts[1]
	other.Mkdir("ws", testbed.Broker, 0o755)
	home.Start()
	other.Start()
	approvedSchedule(home, home.Request(scheduleCall("file", "fs.write", `{"path":"pub/a","content":"tick"}`, "1s")...))
	approvedSchedule(home, home.Request(scheduleCall("pay", "stripe.refund", refundEachTurn, "1s")...))
	awaitFirings(home, "file", 3)
	mustHoldOnDisk(home, "ws/pub/a", "tick")

	home.Stop(syscall.SIGKILL)
	written := scheduleNamed(other, "file").Fired
	awaitFirings(other, "pay", scheduleNamed(other, "pay").Fired+3)
	if now := scheduleNamed(other, "file").Fired; now != written {
		t.Fatalf("it fired %d times while its host was down", now-written)
	}
	home.Start()
	awaitFirings(home, "file", written+2)
	mustRefundOncePerTurn(other, "pay")
	records := other.Records(audit.Hold, audit.Claim, audit.Deny)
	for _, r := range records {
		if r.Action == "fs.write" && r.Broker != records[0].Broker {
			t.Fatalf("another broker took %+v", r)
		}
	}
}
