package e2e

import (
	"syscall"
	"testing"

	"countersign/internal/testbed"
	"countersign/pkg/audit"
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
