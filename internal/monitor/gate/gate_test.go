package gate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

var (
	caller = policy.Caller{Subject: "a", Purpose: "p"}
	today  = time.Date(2030, 6, 1, 0, 0, 0, 0, time.UTC)
)

const (
	lapsed  = "not_after = 2030-05-01\n"
	lapsing = "not_after = 2030-06-02\n"
)

func grant(id, name, resource, more string) string {
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"a\"\npurpose = \"p\"\naction = %q\nresource = %q\napproval = \"never\"\n%s", id, name, resource, more)
}

func refunds(id, resource, more string) string {
	return grant(id, "stripe.refund", resource, "currency = \"USD\"\n"+more)
}

func parse(t *testing.T, rules string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy.toml", "version = 1\nsubject.a = { account = 1000, purpose = \"p\" }\n"+rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func tenDollars(resource string) action.Resolved {
	return action.Resolved{Resource: resource, Amount: action.Money{Minor: 1000, Currency: "USD"}}
}

func spent(minor int64) func(string, policy.Scope) policy.Spent {
	return func(string, policy.Scope) policy.Spent { return policy.Spent{Total: minor} }
}

func runSays(reason reasons.Reason) func(string, action.Money) reasons.Reason {
	return func(string, action.Money) reasons.Reason { return reason }
}

// probe is an effect that notes how far the gate lets it go. A provisional name turns out to be actual.
type probe struct {
	effect.Effect
	named     request.Plan
	actual    string
	inspected bool
	options   policy.Options
}

func (p *probe) Name(effect.Job) (request.Plan, error) { return p.named, nil }

func (p *probe) Inspect(_ context.Context, job effect.Job, plan request.Plan) (request.Plan, error) {
	p.inspected, p.options = true, job.Options
	if !plan.Provisional {
		return plan, nil
	}
	plan.Resource = p.actual
	_, err := job.Gate.Admit(plan.Resolved)
	return plan, err
}

// resolve returns the reason for a denial, or "" if there is none.
func (p *probe) resolve(t *testing.T, name, rules string, s State) string {
	t.Helper()
	s.Now = today
	g := &Gate{Policy: parse(t, rules), Caller: caller, Action: name, Now: today}
	g.Read = func(judge func(State)) error {
		judge(s)
		return nil
	}
	_, err := g.Resolve(t.Context(), p, g.Job(action.Call{Action: name}))
	if denial, ok := errors.AsType[*effect.Denial](err); ok {
		return denial.Decision.Reason
	}
	if err != nil {
		t.Fatal(err)
	}
	return ""
}

func TestOnlyAnAdmittedNameIsInspected(t *testing.T) {
	live := refunds("r", "ch_*", "")
	for what, c := range map[string]struct {
		rules  string
		state  State
		reason string
	}{
		"live":               {live, State{}, ""},
		"no grant":           {"", State{}, policy.NoGrant},
		"expired":            {live + lapsed, State{}, policy.GrantExpired},
		"not yet expired":    {live + lapsing, State{}, ""},
		"only other actions": {live + "[[limit]]\nonly_actions = \"fs.*\"", State{}, policy.NoGrant},
		"over max_amount":    {live + `max_amount = "9.99"`, State{}, policy.OverMaxAmount},
		"at max_amount":      {live + `max_amount = "10.00"`, State{}, ""},
		"budget spent":       {live + `per_day = "20.00"`, State{Spent: spent(1001)}, policy.OverBudget},
		"budget just left":   {live + `per_day = "20.00"`, State{Spent: spent(1000)}, ""},
		"killed":             {live, State{Killed: true}, string(reasons.Killed)},
		"run ended":          {live, State{Run: runSays(reasons.RunEnded)}, string(reasons.RunEnded)},
		"run allows":         {live, State{Run: runSays("")}, ""},
	} {
		for _, named := range []request.Plan{{Resolved: tenDollars("ch_1")}, {Resolved: tenDollars("pi_1"), Provisional: true}} {
			p := &probe{named: named, actual: "ch_1"}
			got := p.resolve(t, "stripe.refund", c.rules, c.state)
			if got != c.reason || p.inspected != (c.reason == "") {
				t.Errorf("%s, %s: got %q, inspected: %v", what, named.Resource, got, p.inspected)
			}
		}
	}
}

func TestProvisionalNameIsJudgedAgainAsWhatItStandsFor(t *testing.T) {
	rules := refunds("old", "ch_old", lapsed) + refunds("tight", "ch_tight", "per_day = \"12.00\"\n") + refunds("live", "ch_*", "") +
		"[[limit]]\nonly_resources = [\"ch_old\", \"ch_tight\", \"ch_1\", \"py_1\"]"
	for actual, reason := range map[string]string{
		"ch_1": "", "ch_old": policy.GrantExpired, "ch_tight": policy.OverBudget, "ch_2": policy.NoGrant, "py_1": policy.NoGrant,
	} {
		state := State{Spent: spent(500)}
		p := &probe{named: request.Plan{Resolved: tenDollars("pi_1"), Provisional: true}, actual: actual}
		if got := p.resolve(t, "stripe.refund", rules, state); got != reason || !p.inspected {
			t.Errorf("by another name, %s: got %q, inspected: %v", actual, got, p.inspected)
		}
		p = &probe{named: request.Plan{Resolved: tenDollars(actual)}}
		if got := p.resolve(t, "stripe.refund", rules, state); got != reason || p.inspected != (reason == "") {
			t.Errorf("by its own name, %s: got %q, inspected: %v", actual, got, p.inspected)
		}
	}
}

func TestNothingIsInspectedIfTheLedgerCannotBeRead(t *testing.T) {
	unreadable := errors.New("the ledger is away")
	g := &Gate{Policy: parse(t, refunds("r", "ch_*", "")), Caller: caller, Action: "stripe.refund", Now: today}
	g.Read = func(func(State)) error { return unreadable }
	p := &probe{named: request.Plan{Resolved: tenDollars("ch_1")}}
	if _, err := g.Resolve(t.Context(), p, effect.Job{}); !errors.Is(err, unreadable) || p.inspected {
		t.Errorf("got %v, inspected: %v", err, p.inspected)
	}
}

func TestInspectGetsItsGrantsOptionsAsLimitsNarrowThem(t *testing.T) {
	p := &probe{named: request.Plan{Resolved: action.Resolved{Resource: "https://a.example/"}}}
	rules := grant("n", "net.connect", "**", "max_request = 100\nmax_response = 100\n") + "[[limit]]\naction = \"net.connect\"\nmax_response = 7"
	p.resolve(t, "net.connect", rules, State{})
	if got := p.options.Ceilings; got["max_request"] != 100 || got["max_response"] != 7 {
		t.Errorf("got %v", got)
	}
}

func TestGrantThatExpiresAfterMatchingStillDenies(t *testing.T) {
	const secret = "secret.key.origins = [\"https://a.example\"]\n"
	call := action.Resolved{Resource: "https://a.example/", Secrets: []string{"key"}}
	for what, rules := range map[string]string{
		"the call's":   grant("n", "net.connect", "**", lapsing) + grant("s", "secret.use", "key", ""),
		"its secret's": grant("n", "net.connect", "**", "") + grant("s", "secret.use", "key", lapsing),
	} {
		c := Prepare(parse(t, secret+rules), caller, "net.connect", call, today)
		before, after := c.Verdict(State{Now: today}), c.Verdict(State{Now: today.AddDate(0, 0, 3)})
		if before.Verdict != policy.Allow || after.Verdict != policy.Deny || after.Reason != policy.GrantExpired {
			t.Errorf("%s grant: %s, then %s", what, before.Reason, after.Reason)
		}
	}
}

func TestReservedMoneyIsNotCountedTwiceButAllElseStillHolds(t *testing.T) {
	c := Prepare(parse(t, refunds("r", "ch_*", "per_day = \"10.00\"\n"+lapsing)), caller, "stripe.refund", tenDollars("ch_1"), today)
	runIsSpent := func(_ string, amount action.Money) reasons.Reason {
		if amount.Minor > 0 {
			return policy.OverBudget
		}
		return ""
	}
	for _, each := range []struct {
		state           State
		fresh, reserved string
	}{
		{State{Now: today, Spent: spent(1000)}, policy.OverBudget, policy.Allowed},
		{State{Now: today, Run: runIsSpent}, policy.OverBudget, policy.Allowed},
		{State{Now: today, Run: runSays(reasons.RunEnded)}, string(reasons.RunEnded), string(reasons.RunEnded)},
		{State{Now: today, Killed: true}, string(reasons.Killed), string(reasons.Killed)},
		{State{Now: today.AddDate(0, 0, 3)}, policy.GrantExpired, policy.GrantExpired},
		{State{Now: today, Untraced: true}, policy.Untrusted, policy.Untrusted},
	} {
		fresh, reserved := c.Verdict(each.state).Reason, c.Verdict(each.state.Reserved()).Reason
		if fresh != each.fresh || reserved != each.reserved {
			t.Errorf("got %s and %s, want %s and %s", fresh, reserved, each.fresh, each.reserved)
		}
	}
}

func TestJobHoldsOnlyWhatItsCallNames(t *testing.T) {
	p := parse(t, `workspace.mine.root = "/srv/mine"
workspace.theirs.root = "/srv/theirs"
secret.one.origins = ["https://a.example"]
secret.two.origins = ["https://a.example"]
records.order = { source = "orders.csv", key = "id" }
records.staff = { source = "staff.csv", key = "id" }
[[egress]]
to = "https://a.example"
`)
	job := func(name, arg, value string) effect.Job {
		g := &Gate{Policy: p, Caller: policy.Caller{Subject: "a", Purpose: "p", Workspace: "mine"}, Action: name}
		return g.Job(action.Call{Action: name, Args: action.Args{arg: {value}}})
	}
	web := job("net.connect", "secret", "one")
	if !slices.Equal(slices.Collect(maps.Keys(web.Secrets)), []string{"one"}) || len(web.Egress) != 1 || web.Table != nil {
		t.Errorf("net.connect got %+v", web.Excerpt)
	}
	read := job("record.read", "resource", "order/1")
	if read.Table != p.Records["order"] || read.Root != "/srv/mine" || len(read.Secrets) > 0 || read.Egress != nil {
		t.Errorf("record.read got %+v", read.Excerpt)
	}
}

func TestObservingEndsBetweenMatchingAndTheClaim(t *testing.T) {
	p, err := policy.Parse("p.toml", "version = 1\nsubject.s = { account = 1, purpose = 'p', observe_until = 2030-01-01T12:00:00Z }", nil)
	if err != nil {
		t.Fatal(err)
	}
	until := p.Subjects["s"].ObserveUntil
	c := Prepare(p, policy.Caller{Subject: "s", Purpose: "p"}, action.CallTool, action.Resolved{Resource: "a/b"}, until)
	if d := c.Verdict(State{Now: until}); d.Verdict != policy.Allow || d.Observed != policy.NoGrant {
		t.Errorf("in time: %+v", d)
	}
	for _, s := range []State{{Now: until.Add(time.Millisecond)}, {Now: until, Killed: true}} {
		if d := c.Verdict(s); d.Verdict != policy.Deny {
			t.Errorf("%+v: %+v", s, d)
		}
	}
}
