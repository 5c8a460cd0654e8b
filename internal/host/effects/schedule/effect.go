package schedule

import (
	"cmp"
	"context"
	"maps"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// outcomes holds what each request did, since the schedule itself may have changed or ended by the time that is asked.
const outcomes = ledger.Personal[outcome]("schedule outcomes")

type outcome struct {
	Schedule View `json:"schedule"`
	Canceled bool `json:"canceled,omitempty"`
}

// Change is the effect of schedule.create and schedule.modify.
type Change struct{ Ledger *ledger.Ledger }

// Name knows what a new schedule would request. What an existing one requests is in the ledger, so that name is provisional.
func (Change) Name(job effect.Job) (request.Plan, error) {
	var plan request.Plan
	plan.Resource = job.Call.Args.Get("action")
	plan.Provisional = job.Call.Action == "schedule.modify"
	if !validName().MatchString(job.Call.Args.Get("name")) {
		return plan, effect.Refuse(reasons.Invalid, "--name takes up to 40 lowercase letters, digits, - and _")
	}
	return plan, nil
}

// Inspect works out the change from the caller's schedules as they are now.
func (e Change) Inspect(_ context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	var old *schedule
	err := e.Ledger.Read(func(tx *ledger.ReadTx) error {
		old = find(tx, job)
		return nil
	})
	if err != nil {
		return named, err
	}
	if named.Provisional && old != nil {
		named.Resource = old.Call.Action
		if _, err := job.Gate.Admit(named.Resolved); err != nil {
			return named, err
		}
	}
	plan := named
	err = e.Ledger.Read(func(tx *ledger.ReadTx) error {
		c, err := propose(tx, job, old)
		if err != nil {
			return err
		}
		plan = c.plan(job)
		return c.checkCount(tx, job.Options)
	})
	return plan, err
}

// checkCount checks the count here, and not as a measure, so that approving one schedule does not make another's request stale.
func (c change) checkCount(tx *ledger.ReadTx, options policy.Options) error {
	if c.old != nil {
		return nil
	}
	own := unexpired(tx, func(s *schedule) bool { return s.Owner.Subject == c.next.Owner.Subject })
	if int64(len(own)) >= options.Ceilings["max_schedules"] {
		return effect.Refuse(reasons.OverLimit, "you have as many schedules as your grant allows; cancel one first")
	}
	return nil
}

// Perform stores the change, in one transaction with its checks.
func (e Change) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	return effect.Outcome{}, e.Ledger.Write(func(tx *ledger.Tx) error {
		// Whoever gave a reusable approval never saw this call.
		if r := tx.Brief(job.ID); r == nil || len(r.Votes) == 0 {
			return effect.Refuse(reasons.NotApproved, "each schedule needs an approval of its own, and a reusable one does not count")
		}
		c, err := propose(tx.ReadTx, job, find(tx.ReadTx, job))
		if err == nil {
			err = c.checkCount(tx.ReadTx, job.Options)
		}
		switch {
		case err != nil:
			return err
		case !maps.Equal(c.plan(job).Facts, job.Plan.Facts):
			return effect.Refuse(reasons.Stale, "the schedule changed first; look at it, and ask again, as a new request")
		case c.next == nil:
			c.old.end(tx, audit.Record{Reason: "schedule_canceled", Approval: job.ID})
			outcomes.Put(tx, job.ID, outcome{c.old.view(), true})
		default:
			withdraw(tx, c.next.Last)
			c.next.Broker = cmp.Or(c.next.Broker, e.Ledger.Broker)
			stored.Put(tx, c.next.ID, c.next)
			outcomes.Put(tx, job.ID, outcome{Schedule: c.next.view()})
		}
		return nil
	})
}

// Observe looks for the outcome. It is written with the change, so if it is not there it never will be.
func (e Change) Observe(_ context.Context, job effect.Job) (seen effect.Observation, err error) {
	err = e.Ledger.Read(func(tx *ledger.ReadTx) error {
		done := outcomes.Get(tx, job.ID)
		if done == nil {
			return effect.Refuse(reasons.Interrupted, "the broker stopped before the schedule was stored; ask again, as a new request")
		}
		seen.Effect, seen.Result = client.Confirmed, done
		return nil
	})
	return seen, err
}

// List is the effect of schedule.list.
type List struct {
	effect.NoFacts
	Ledger *ledger.Ledger
}

// Name implements effect.Effect.
func (List) Name(effect.Job) (request.Plan, error) {
	return request.Plan{Summary: "list its own schedules"}, nil
}

// Perform returns the caller's own schedules.
func (e List) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	var own []*schedule
	err := e.Ledger.Read(func(tx *ledger.ReadTx) error {
		own = unexpired(tx, func(s *schedule) bool { return s.Owner == ownerOf(job) })
		return nil
	})
	if err != nil {
		return effect.Outcome{}, effect.Refuse(reasons.LedgerUnavailable, "the schedules cannot be read; ask again, as a new request")
	}
	seen := &effect.Observation{Effect: client.Confirmed, Message: "your schedules were read"}
	return effect.Outcome{Result: map[string][]View{"schedules": views(own)}, Seen: seen}, nil
}

// Observe is called only for a list whose result was lost.
func (List) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.Refuse(reasons.Interrupted, "the broker stopped during the read; ask again, as a new request")
}
