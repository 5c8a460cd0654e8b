//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestEveryActionHasARowInTheGateTable(t *testing.T) {
	for _, spec := range action.All() {
		if !slices.ContainsFunc(gateRows, func(r gateRow) bool { return r.action == spec.Name && (r.pays() || !spec.Money && !spec.Priced) }) {
			t.Errorf("add a row for %s to gateRows", spec.Name)
		}
	}
}

// gateColumn is one way in which a call is not admitted.
type gateColumn struct {
	name, reason string
	rules        func(gateRow) string // in place of the row's live grant, if set
	limit        string
	run          []string // the flags of a run to make the call in
	kill         []string // the flags of a kill
	money        bool     // it applies only to calls that pay
	byResource   bool     // it cannot be told before the resource's real name is known
}

func gateLimit(r gateRow, keys string) string {
	return r.live() + fmt.Sprintf("[[limit]]\naction = %q\n%s\n", r.action, keys)
}

var gateColumns = []gateColumn{
	{name: "expired", reason: "grant_expired", rules: func(r gateRow) string { return r.grant(r.resource, false, "not_after = 2020-01-01") }},
	{name: "no grant", reason: "no_grant", rules: func(gateRow) string { return "" }},
	{name: "a grant for another resource", reason: "no_grant", byResource: true, rules: func(r gateRow) string { return r.grant(r.elsewhere(), false, "") }},
	{name: "only_actions", reason: "no_grant", rules: func(r gateRow) string { return gateLimit(r, fmt.Sprintf("only_actions = %q", r.anotherAction())) }},
	{name: "only_resources", reason: "no_grant", byResource: true, rules: func(r gateRow) string { return gateLimit(r, fmt.Sprintf("only_resources = %q", r.elsewhere())) }},
	{name: "a grant's max_amount", reason: "over_max_amount", money: true, rules: func(r gateRow) string {
		if !r.pays() {
			return r.live()
		}
		return r.grant(r.resource, false, `max_amount = "0.99"`)
	}},
	{name: "a limit's max_amount", reason: "over_max_amount", money: true, limit: gateUSD + `max_amount = "0.99"`},
	{name: "a spent budget", reason: "over_budget", money: true, limit: gateUSD + `per_day = "5.99"`},
	{name: "a run's --per-run", reason: "over_budget", money: true, run: []string{"--per-run", "0.99", "--currency", "USD"}},
	{name: "a run's --only", reason: "no_grant", run: []string{"--only"}},
	{name: "its own switch", reason: "killed", kill: []string{"--subject", "support"}},
	{name: "everyone's switch", reason: "killed", kill: []string{}},
}

// elsewhere returns a resource of the same kind that is not the row's.
func (r gateRow) elsewhere() string {
	switch r.action {
	case "secret.use":
		return "spare"
	case "schedule.create", "schedule.modify", "schedule.list":
		return "fs.write"
	}
	return r.resource + "2"
}

func (r gateRow) anotherAction() string {
	if r.action == "fs.read" {
		return "record.read"
	}
	return "fs.read"
}

// enter sets a column up for a group of rows.
func (b *gateBed) enter(c gateColumn, group []gateRow) {
	policy := gatePolicy + gateRules(nil, nil)
	if c.rules != nil {
		policy = gatePolicy + gateRules(group, c.rules)
	}
	if c.limit != "" {
		policy += "[[limit]]\n" + c.limit
	}
	if c.run != nil {
		policy = strings.Replace(policy, `purpose = "work", `, "", 1)
	}
	b.apply(policy)
	if c.kill != nil {
		b.kill(c.kill...)
	}
}

func (b *gateBed) startRun(flags []string, r gateRow) {
	if flags[0] == "--only" {
		flags = []string{"--only", r.anotherAction()}
	}
	args := append([]string{"run", "start", "--subject", "support", "--purpose", "work", "--task", b.expand(r.command)}, flags...)
	b.run = strings.TrimSpace(b.Run(testbed.Admin, "broker", args...).Want(0).Stdout)
}

// wantSigns checks that a row's call was carried out, and that the watch can tell.
func wantSigns(t *testing.T, r gateRow, got testbed.Result, signs []gateSign) {
	t.Helper()
	if got.Status != client.Done || slices.ContainsFunc(r.signs, func(s gateSign) bool { return !slices.Contains(signs, s) }) {
		t.Errorf("%s, with a live grant: want %q, got %q and %s%s", r.command, r.signs, signs, got.Stdout, got.Stderr)
	}
}

func TestNothingIsAskedReadOrStartedForACallThatIsNotAdmitted(t *testing.T) {
	b := newGateBed(t)
	admitted := len(b.Records(audit.Hold, audit.Claim))
	asked, implied := gateGroups()
	for _, c := range gateColumns {
		groups := [][]gateRow{gateRows}
		if c.rules != nil {
			groups = [][]gateRow{asked, implied}
		}
		for _, group := range groups {
			b.enter(c, group)
			for _, r := range group {
				if c.money && !r.pays() {
					continue
				}
				if c.run != nil {
					b.startRun(c.run, r)
				}
				var got testbed.Result
				signs := b.watch.during(func() { got = b.ask(r.command) })
				signs = slices.DeleteFunc(signs, func(s gateSign) bool { return c.byResource && slices.Contains(r.learns, s) })
				if got.Status != client.Denied || got.Reason != c.reason || len(signs) > 0 {
					t.Errorf("%s, under %s: want %s and no sign, got %q and %s%s", r.command, c.name, c.reason, signs, got.Stdout, got.Stderr)
				}
			}
			if c.kill != nil {
				b.resume(c.kill...)
			}
		}
	}
	if now := len(b.Records(audit.Hold, audit.Claim)); now != admitted {
		t.Errorf("the log has %d new holds and claims", now-admitted)
	}

	// The limits stay, each just wide enough for the five calls that pay.
	b.apply(gatePolicy + gateRules(nil, nil) + "[[limit]]\n" + gateUSD + "max_amount = \"1.00\"\nper_day = \"10.00\"\nonly_actions = \"*\"\nonly_resources = \"**\"")
	for _, r := range gateRows {
		var got testbed.Result
		signs := b.watch.during(func() { got = b.ask(r.command) })
		if r.spec().Attended {
			b.Approve(got.Want(5).ID)
			got = b.Request("wait", got.ID)
		}
		wantSigns(t, r, got, signs)
	}
}

// expiring applies the rules that it is given a not_after for, and calls prepare, which reports
// whether it finished in time. If not, it starts again with more. It returns once the grants have expired.
func (b *gateBed) expiring(rules func(notAfter string) string, prepare func() bool) {
	for window := 4 * time.Second; ; window *= 2 {
		end := time.Now().Add(window).Truncate(time.Second)
		b.apply(gatePolicy + rules("not_after = "+end.UTC().Format(time.RFC3339)))
		if prepare() {
			time.Sleep(time.Until(end) + 10*time.Millisecond)
			return
		}
	}
}

// approveWith has a request approved, and calls meanwhile after Twilio has accepted the code and before the broker hears so.
func (b *gateBed) approveWith(id string, meanwhile func()) (testbed.Result, []gateSign) {
	code := b.CodeFor(id, "oncall")
	check := b.Twilio.Arm(simulator.Fault{Kind: simulator.HoldAfter, Path: "/VerificationCheck"})
	approved := make(chan testbed.Result, 1)
	var got testbed.Result
	signs := b.watch.during(func() {
		go func() { approved <- b.Run(testbed.Operator, "approve", code, "--approved-by", "oncall", "--id", id) }()
		select {
		case <-check.Reached():
		case early := <-approved:
			b.T.Fatalf("the code for %s was never checked: %s%s", id, early.Stdout, early.Stderr)
		}
		meanwhile()
		check.Release()
		<-approved
		got = b.Request("wait", id)
	})
	return got, signs
}

func TestNothingIsAskedReadOrStartedForAnApprovalThatCameTooLate(t *testing.T) {
	b := newGateBed(t)
	refused := func(r gateRow, id, reason string, meanwhile func()) {
		t.Helper()
		got, signs := b.approveWith(id, meanwhile)
		if got.Status != client.Denied || got.Reason != reason || len(signs) > 0 {
			t.Errorf("%s: want %s and no sign, got %q and %s%s", r.command, reason, signs, got.Stdout, got.Stderr)
		}
	}
	claims := len(b.Records(audit.Claim))
	asked, implied := gateGroups()
	for _, group := range [][]gateRow{asked, implied} {
		var ids []string
		b.expiring(func(notAfter string) string {
			return gateRules(group, func(r gateRow) string { return r.grant(r.resource, true, notAfter) })
		}, func() bool {
			ids = nil
			for _, r := range group {
				got := b.ask(r.command)
				if got.Reason == "grant_expired" {
					return false
				}
				ids = append(ids, got.Want(5).ID)
			}
			return true
		})
		for i, r := range group {
			refused(r, ids[i], "grant_expired", func() {})
		}
	}

	b.apply(gatePolicy + gateRules(gateRows, func(r gateRow) string { return r.grant(r.resource, true, "") }))
	for _, r := range gateRows {
		refused(r, b.ask(r.command).Want(5).ID, "killed", func() { b.kill() })
		b.resume()
	}
	if now := len(b.Records(audit.Claim)); now != claims {
		t.Errorf("the log has %d new claims", now-claims)
	}

	for _, r := range gateRows {
		id := b.ask(r.command).Want(5).ID
		b.Stop(syscall.SIGTERM) // The facts must be fetched again, and not remembered.
		b.Start()
		got, signs := b.approveWith(id, func() {})
		if strings.HasPrefix(r.action, "plugin.") { // Its one trial came before the approval.
			r.signs = []gateSign{signPlugin}
		}
		wantSigns(t, r, got, signs)
	}
}

// The broker still searches Stripe for a lost payment, since that is how its outcome is settled.
func TestLostPaymentIsNeitherInspectedNorResentOnceItIsNotAdmitted(t *testing.T) {
	t.Parallel()
	var payments []gateRow
	for _, r := range gateRows {
		if r.spec().Idempotent {
			payments = append(payments, r)
		}
	}
	for _, meanwhile := range []string{"nothing", "expiry", "kill"} {
		t.Run(meanwhile, func(t *testing.T) {
			b := bareGateBed(t)
			b.write(gatePolicy)
			b.Start()
			var ids []string
			lose := func() bool {
				b.Stripe.Arm(simulator.Fault{Kind: simulator.DropRequest, Method: "POST", Times: -1})
				ids = nil
				for _, r := range payments {
					got := b.ask(r.command)
					if got.Reason == "grant_expired" {
						return false
					}
					ids = append(ids, got.Want(7).ID)
				}
				b.Stop(syscall.SIGKILL)
				return true
			}
			if meanwhile == "expiry" {
				b.expiring(func(notAfter string) string {
					return gateRules(payments, func(r gateRow) string { return r.grant(r.resource, false, notAfter) })
				}, lose)
			} else {
				b.apply(gatePolicy + gateRules(nil, nil))
				lose()
			}
			if meanwhile == "kill" {
				b.kill()
			}

			b.Stripe.ClearFaults()
			facts := func() (n int) {
				for _, path := range []string{"/charges/*", "/payment_intents/pi_2", "/customers/*", "/payment_methods/*", "/accounts/*"} {
					n += b.Stripe.Calls("GET", path)
				}
				return n
			}
			fetched, sent := facts(), b.Stripe.Calls("POST", "")
			b.Start()
			for _, id := range ids {
				if meanwhile == "nothing" {
					awaitOutcome(b.Bed, id, client.Done)
				} else {
					awaitSearch(b.Bed, id)
				}
			}
			fetched, sent = facts()-fetched, b.Stripe.Calls("POST", "")-sent
			if meanwhile == "nothing" && (fetched < len(ids) || sent != len(ids)) || meanwhile != "nothing" && fetched+sent > 0 {
				t.Errorf("Stripe was asked for facts %d times, and sent %d payments", fetched, sent)
			}
		})
	}
}
