package monitor

import (
	"context"
	"testing"

	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// buggy is an effect that panics at the step which its call's tool names.
type buggy struct{ performed *int }

func (buggy) step(job effect.Job, name string) {
	if job.Call.Args.Get("tool") == name {
		panic("a bug")
	}
}

func (e buggy) Name(job effect.Job) (request.Plan, error) {
	e.step(job, "name")
	return request.Plan{Resolved: job.Call.Assumed()}, nil
}

func (e buggy) Inspect(_ context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	e.step(job, "inspect")
	return named, nil
}

func (e buggy) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	*e.performed++
	e.step(job, "perform")
	return effect.Outcome{}, nil
}

func (e buggy) Observe(_ context.Context, job effect.Job) (effect.Observation, error) {
	e.step(job, "observe")
	return effect.Observation{Effect: client.Unconfirmed}, nil
}

// buggyBroker returns a broker that lets coder use any tool, and a function that asks for one.
func buggyBroker(t *testing.T) (*Broker, buggy, func(tool string) (client.Answer, error)) {
	c := &config.Config{StateDir: t.TempDir(), PublicDir: t.TempDir(), SingleAccount: true}
	options := c.Ledger()
	options.Create = true
	l, err := ledger.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	const source = `version = 1
[subject.coder]
account = 61002
purpose = "work"
[[grant]]
id = "all"
subject = "coder"
purpose = "work"
action = "host.use"
resource = "*"
approval = "never"
`
	if err := l.Write(func(tx *ledger.Tx) error { tx.Activate(&ledger.Version{Source: source}); return nil }); err != nil {
		t.Fatal(err)
	}
	e := buggy{new(int)}
	b := New(c, l, Outside{Effects: map[string]effect.Effect{"host.use": e}})
	if err := b.Refresh(); err != nil {
		t.Fatal(err)
	}
	return b, e, func(tool string) (client.Answer, error) {
		call := action.Call{Action: "host.use", Args: action.Args{"tool": {tool}, "input": {"{}"}}}
		return b.Submit(t.Context(), policy.Caller{Subject: "coder", Purpose: "work"}, call, "")
	}
}

func TestClaimThatCommitsAfterKillHasReturnedIsNotPerformed(t *testing.T) {
	b, e, _ := buggyBroker(t)
	pol := b.active.Load()
	for _, killed := range []bool{false, true} {
		p := newProposal(request.Peer{}, policy.Caller{Subject: "coder", Purpose: "work"})
		p.set(action.Call{Action: "host.use", Args: action.Args{"tool": {"none"}, "input": {"{}"}}})
		p.attempt = b.work.begin(p.Request, e)
		if _, err := b.inspect(t.Context(), pol, p); err != nil {
			t.Fatal(err)
		}
		err := b.write(pol, func(tx *ledger.Tx) error {
			if killed { // This transaction has the write lock, and has looked at the latch already.
				if s, err := b.ledger.Engage(operator.Switch{Subject: ledger.Everyone, By: "oncall"}, request.Peer{}); err != nil || !s.Latched {
					t.Errorf("%+v, %v", s, err)
				}
			}
			return b.record(tx, pol, p)
		})
		if err != nil || !p.attempt.isClaimed() {
			t.Fatalf("it was not claimed: %v", err)
		}
		b.start(pol, p.attempt, p.Body)
		<-p.attempt.done
		if *e.performed != 1 {
			t.Fatalf("with killed = %v, %d were performed in all", killed, *e.performed)
		}
	}
}

// deciding is an effect that only decides. during runs inside the transaction.
type deciding struct {
	buggy
	during func()
}

func (e deciding) Decide(policy.Options) effect.Observation {
	e.during()
	return effect.Observation{Effect: client.Unconfirmed, Outcome: effect.Outcome{Result: "allow"}}
}

func TestADecisionTakesOneCommitAndKillCanOvertakeIt(t *testing.T) {
	b, e, submit := buggyBroker(t)
	committed := func() (seq int64) {
		_ = b.ledger.Read(func(tx *ledger.ReadTx) error { seq = tx.Seq; return nil })
		return seq
	}
	before, meanwhile := committed(), int64(0)
	b.effects["host.use"] = deciding{e, func() { meanwhile = committed() }}
	a, err := submit("none")
	if err != nil || string(a.Result) != `"allow"` || meanwhile != before || committed() != before+2 || *e.performed != 0 {
		t.Fatalf("%+v, %v; the log had %d, %d and %d records", a, err, before, meanwhile, committed())
	}

	b.effects["host.use"] = deciding{e, func() {
		_, _ = b.ledger.Engage(operator.Switch{Subject: ledger.Everyone, By: "oncall"}, request.Peer{}) // It can only latch.
	}}
	if a, err := submit("none"); !wire.Has(err, reasons.Killed) || a.Result != nil {
		t.Fatalf("%+v, %v", a, err)
	}
}

func TestPanicInAnEffectFailsOneRequestAndOverstatesNothing(t *testing.T) {
	_, e, submit := buggyBroker(t)
	for _, want := range []struct {
		step      string
		status    client.Status
		performed int
	}{{"name", client.Failed, 0}, {"inspect", client.Failed, 0}, {"perform", client.Unknown, 1}, {"observe", client.Done, 2}, {"none", client.Done, 3}} {
		a, err := submit(want.step)
		if err != nil || a.Status != want.status || *e.performed != want.performed {
			t.Errorf("a panic in %s gave %+v, %v, after %d were performed", want.step, a, err, *e.performed)
		}
	}
}
