package dryrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"countersign/internal/host/effects/hook"
	"countersign/internal/host/effects/record"
	"countersign/internal/host/effects/tool"
	"countersign/internal/monitor/gate"
	"countersign/internal/monitor/handles"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/providers/message"
	"countersign/internal/worker/workspace/files"
	"countersign/internal/worker/workspace/process"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Outcome is what became of a table.
type Outcome struct {
	OK       bool      `json:"ok"`
	Cases    int       `json:"cases"`
	Calls    int       `json:"calls"`
	Failures []Failure `json:"failures"`
}

// Failure is a call that did not get the verdict that was expected.
type Failure struct {
	Where    string      `json:"where"`
	Case     string      `json:"case,omitempty"`
	Call     int         `json:"call"`
	Expected string      `json:"expected"`
	Got      Explanation `json:"got"`
}

// Test decides each call of a table under a policy. Each case starts with nothing spent.
func (t *Table) Test(ctx context.Context, p *policy.Policy) (Outcome, error) {
	o := Outcome{Failures: []Failure{}}
	for _, c := range t.cases {
		failures, err := c.test(ctx, p)
		if err != nil {
			return o, fmt.Errorf("%s: %w", c.where, err)
		}
		o.Cases, o.Calls, o.Failures = o.Cases+1, o.Calls+len(c.calls), append(o.Failures, failures...)
	}
	o.OK = len(o.Failures) == 0
	return o, nil
}

func (c testCase) test(ctx context.Context, p *policy.Policy) (failures []Failure, err error) {
	who, err := callerOf(p, c.run)
	if err != nil {
		return nil, err
	}
	l, remove, err := emptyLedger()
	if err != nil {
		return nil, err
	}
	defer remove()
	switch inRuns := p.Subjects[who.Subject].Purpose == ""; {
	case inRuns && c.run.Task == "":
		return nil, fmt.Errorf("subject %s works only in runs, so the case needs a task", who.Subject)
	case inRuns:
		run := &ledger.Run{Subject: who.Subject, Purpose: who.Purpose, Allow: c.run.Allow, Expires: time.Now().Add(time.Hour)}
		err = l.Write(func(tx *ledger.Tx) error {
			tx.StartRun(run, c.run.Task, c.run.Values, "", request.Self())
			return nil
		})
		who.Run = run.ID
	}
	for i := 0; i < len(c.calls) && err == nil; i++ {
		var got Explanation
		call := c.calls[i]
		if who.Run != "" && int64(i) >= p.Subjects[who.Subject].RunActions {
			got = Explanation{Verdict: policy.Deny.String(), Reason: string(reasons.RunExhausted)}
		} else {
			got, err = call.play(ctx, l, &gate.Gate{Policy: p, Caller: who, Action: call.call.Action, Now: time.Now()})
		}
		if got.Verdict != call.expect || cmp.Or(call.reason, got.Reason) != got.Reason {
			failures = append(failures, Failure{call.where, c.name, i + 1, call.expect + inBrackets(call.reason), got})
		}
	}
	return failures, err
}

func inBrackets(reason string) string {
	if reason == "" {
		return ""
	}
	return " (" + reason + ")"
}

// play decides a call and, if it would run, counts it and takes in its result.
func (c testCall) play(ctx context.Context, l *ledger.Ledger, g *gate.Gate) (Explanation, error) {
	e := handles.Effect{Inner: c.effect(), Ledger: l}
	d, err := decide(ctx, l, g, e, c.call, nil)
	approved := c.approve && d.decision.Verdict == policy.NeedApproval
	if err != nil || d.decision.Verdict != policy.Allow && !approved {
		return d.Explanation, err
	}
	r := &request.Request{ID: request.NewID(), Caller: g.Caller, Action: g.Action, Amount: d.plan.Amount, Plugin: d.plan.Plugin, Draws: d.trace.Draws}
	job := g.Job(c.call)
	job.Plan, job.Traced = d.plan, d.trace.Whole
	err = l.Write(func(tx *ledger.Tx) error {
		if approved {
			job.Traced = d.judged.Vouch(tx, r)
		}
		gate.Count(tx, r, d.decision, !approved)
		return nil
	})
	if err == nil && c.result != nil {
		_, err = e.Perform(ctx, job)
	}
	return d.Explanation, err
}

// effect returns what names the call as its own effect would, and touches nothing.
func (c testCall) effect() effect.Effect {
	effects := files.Effects()
	effects["host.use"], effects["net.connect"], effects["process.spawn"] = hook.Use{}, egress.New(nil), process.Spawn{}
	effects["record.read"], effects["note.write"], effects["message.send"] = record.Read{}, record.Note{}, message.Unsent{}
	if c.call.Action == action.CallTool {
		return tool.Example{Result: c.result}
	}
	return onlyNamed{cmp.Or[effect.Effect](effects[c.call.Action], assumed{}), c.result}
}

// onlyNamed takes an effect's name for all its facts, and answers with a result that it was given.
type onlyNamed struct {
	effect.Effect
	result any
}

func (onlyNamed) Inspect(_ context.Context, _ effect.Job, named request.Plan) (request.Plan, error) {
	return named, nil
}

func (e onlyNamed) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	if job.Call.Action != "record.read" {
		return effect.Outcome{}, errors.New("only a tool or record.read has a result that can be trusted; remove this one")
	}
	return effect.Outcome{Result: map[string]any{"fields": e.result}, Fields: job.Table.Fields, Under: "fields"}, nil
}
