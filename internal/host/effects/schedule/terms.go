package schedule

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/provenance"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/text/lazy"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

var (
	validName = lazy.Regexp(`^[a-z0-9][a-z0-9_-]{0,39}$`)
	handles   = lazy.Regexp(`hdl_[0-9a-f]{24}`)
)

func ownerOf(job effect.Job) policy.Caller {
	owner := job.Caller
	owner.Run = ""
	return owner
}

// change is what a call would do: it creates if there is no old, and cancels if there is no next.
type change struct{ old, next *schedule }

// find returns the caller's schedule of the name that a call gives, or nil.
func find(tx *ledger.ReadTx, job effect.Job) *schedule {
	owner, name := ownerOf(job), job.Call.Args.Get("name")
	found := unexpired(tx, func(s *schedule) bool { return s.Owner == owner && s.Name == name })
	if found == nil {
		return nil
	}
	return found[0]
}

// propose checks a call against the schedule that it names, if there is one, and works out its change. It writes nothing.
func propose(tx *ledger.ReadTx, job effect.Job, old *schedule) (change, error) {
	c, args := change{old: old}, job.Call.Args
	next := schedule{ID: job.ID, Name: args.Get("name"), Owner: ownerOf(job), Call: action.Call{Action: args.Get("action")}}
	changes := args["args"] != nil || args["every"] != nil || args["lasts"] != nil
	switch creates := job.Call.Action == "schedule.create"; {
	case creates && c.old != nil:
		return c, effect.Refuse(reasons.NameTaken, "you have a schedule of that name; change it with schedule.modify, or choose another name")
	case creates:
	case c.old == nil:
		return c, effect.Refuse(reasons.NotFound, "you have no schedule of that name; schedule.list shows those that you have")
	case args.Get("cancel") == "yes" && !changes:
		return c, nil
	case args["cancel"] != nil || !changes:
		return c, effect.Refuse(reasons.Invalid, "give either --cancel yes, or some of --args, --every and --lasts")
	default:
		next = *c.old
	}
	c.next, next.Revision = &next, job.ID
	if err := next.setTimes(args, tx.Now); err != nil {
		return c, err
	}
	if args["args"] != nil {
		next.Call.Args = nil
		if err := json.Unmarshal([]byte(args.Get("args")), &next.Call.Args); err != nil {
			return c, effect.Refuse(reasons.Invalid, `--args must be an object whose values are strings or lists of them, such as {"amount":"12.50"}`)
		}
	}
	return c, next.checkCall(tx, job)
}

func (s *schedule) setTimes(args action.Args, now time.Time) (err error) {
	if text := args.Get("every"); text != "" {
		s.Every, err = display.ParseSpan(text)
		if err != nil || s.Every < time.Second {
			return effect.Refuse(reasons.Invalid, "--every needs a second or more, with its unit, such as 30m or 1d")
		}
		s.Next = now.Add(s.Every)
	}
	if text := args.Get("lasts"); text != "" {
		s.Lasts, err = display.ParseSpan(text)
		if err != nil {
			return effect.Refuse(reasons.Invalid, "--lasts: %v", err)
		}
		s.Expires = now.Add(s.Lasts)
	}
	if !s.Next.Before(s.Expires) {
		return effect.Refuse(reasons.Invalid, "it would expire before it fires; give a longer --lasts or a shorter --every")
	}
	return nil
}

// checkCall makes the call canonical, and refuses one that its owner could not ask for now.
func (s *schedule) checkCall(tx *ledger.ReadTx, job effect.Job) error {
	if strings.HasPrefix(s.Call.Action, "schedule.") {
		return effect.Refuse(reasons.Invalid, "a schedule cannot work on schedules")
	}
	call, err := s.Call.Canonical()
	if err != nil {
		return effect.Refuse(reasons.Invalid, "the scheduled call: %v", err)
	}
	s.Call = call
	if spec, _ := action.Lookup(call.Action); spec.Admin || spec.Implied || !job.Grants.Grantable(call.Action) {
		return effect.Refuse(reasons.NoGrant, "you have no grant for %s, so no firing would be allowed", call.Action)
	}
	if run := ledger.Runs.Get(tx, job.Caller.Run); run != nil {
		if reason := run.Affords(call.Action, call.Money()); reason != "" {
			return effect.Refuse(reason, "this run may not make that call, so it may not schedule it")
		}
	}
	for _, values := range call.Args {
		// A handle ends with its run, and its approver could not see what it stands for.
		if slices.ContainsFunc(values, handles().MatchString) {
			return effect.Refuse(reasons.HandleInSchedule, "a schedule cannot carry a handle; make that call yourself when it is due")
		}
	}
	return nil
}

// firings is the most times that it fires in its whole lifetime.
func (s *schedule) firings() int64 { return int64((s.Lasts - 1) / s.Every) }

// plan shows the whole of the schedule as it would be. Nothing that an approval binds depends on the time.
func (c change) plan(job effect.Job) (plan request.Plan) {
	s, verb := c.next, "create"
	if c.old != nil {
		plan.Facts, verb = map[string]string{"schedule": c.old.ID, "revision": c.old.Revision}, "change"
	}
	if s == nil {
		s, verb = c.old, "cancel"
	}
	every, until := display.FormatSpan(s.Every), "until "+s.Expires.UTC().Format("2006-01-02 15:04 UTC")
	if job.Call.Args["lasts"] != nil {
		until = "for " + display.FormatSpan(s.Lasts)
	}
	what := s.Call.Action
	if money := s.Call.Money(); money.Currency != "" {
		what += " of " + money.String()
	}
	plan.Resource, plan.Values = s.Call.Action, []request.Value{}
	plan.Summary = fmt.Sprintf("%s a schedule: %s every %s %s", verb, what, every, until)
	show := func(label, value string) {
		plan.Preview = append(plan.Preview, request.Field{Label: label, Value: value})
	}
	show("Schedule", s.Name)
	show("Fires", fmt.Sprintf("every %s %s, at most %d times; the policy decides each", every, until, s.firings()))
	show("Call", formatCall(s.Call))
	if c.next == nil {
		return plan
	}
	if c.old != nil {
		show("In place of", "every "+display.FormatSpan(c.old.Every)+": "+formatCall(c.old.Call))
	}
	plan.Measures = map[string]int64{"max_lifetime": s.Lasts.Milliseconds(), "max_firings": s.firings()}
	// Firings are outside any run, so this is the one time that the call's values can be traced.
	if job.Call.Args["args"] != nil {
		for _, v := range provenance.Of(s.Call, s.Call.Assumed()) {
			v.Arg = "args"
			plan.Values = append(plan.Values, v)
		}
	}
	return plan
}

// formatCall writes a call with a line for each value, quoted so that none can pass for another.
func formatCall(call action.Call) string {
	spec, _ := action.Lookup(call.Action)
	lines := []string{call.Action}
	for _, arg := range spec.Args {
		for _, value := range call.Args[arg.Name] {
			lines = append(lines, "--"+arg.Name+" "+strconv.Quote(value))
		}
	}
	return strings.Join(lines, "\n")
}
