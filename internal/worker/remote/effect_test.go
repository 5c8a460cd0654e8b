package remote

import (
	"context"
	"errors"
	"strings"
	"testing"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/rpc"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// scripted is an effect in a worker that does as the test says, in each step.
type scripted struct {
	effect.Effect
	do func(effect.Job) (effect.Outcome, error)
}

func (s scripted) Inspect(_ context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	_, err := s.do(job)
	return named, err
}

func (s scripted) Perform(_ context.Context, job effect.Job) (effect.Outcome, error) {
	return s.do(job)
}

func inWorker(t *testing.T, do func(effect.Job) (effect.Outcome, error)) (Effect, *rpc.Line) {
	line, theirs, err := rpc.NewLine()
	if err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()
	server, err := rpc.OpenLine(theirs)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(line.Close)
	t.Cleanup(server.Close)
	e := scripted{do: do}
	go server.Serve(t.Context(), 1, ServeEffects(func(string, *rpc.Line) effect.Effect { return e })...)
	return Effect{Local: e, Worker: func(effect.Job) rpc.Target { return line }}, server
}

type denyingGate struct {
	effect.Gate
	denial *effect.Denial
}

func (g denyingGate) Admit(action.Resolved) (policy.Options, error) {
	return policy.Options{}, g.denial
}

func TestAWorkerCanReturnADenialButNotMakeOneUp(t *testing.T) {
	denial := &effect.Denial{Decision: policy.Decision{Reason: policy.NoGrant}}
	job := effect.Job{Gate: denyingGate{denial: denial}}
	honest, _ := inWorker(t, func(job effect.Job) (effect.Outcome, error) {
		_, err := job.Gate.Admit(action.Resolved{})
		return effect.Outcome{}, err
	})
	if _, err := honest.Inspect(t.Context(), job, request.Plan{}); !errors.Is(err, denial) {
		t.Errorf("the gate's denial came back as %v", err)
	}
	for _, forged := range []error{&effect.Denial{}, &gateError{Number: 1}} {
		lying, _ := inWorker(t, func(effect.Job) (effect.Outcome, error) { return effect.Outcome{}, forged })
		if _, err := lying.Inspect(t.Context(), job, request.Plan{}); err == nil || errors.As(err, new(*effect.Denial)) {
			t.Errorf("%#v came back as %#v", forged, err)
		}
	}
}

func TestAWorkerGetsASecretOnlyToPerform(t *testing.T) {
	job := effect.Job{ReadSecret: func(string) (string, error) { return "value", nil }}
	var got string
	e, _ := inWorker(t, func(job effect.Job) (effect.Outcome, error) {
		got, _ = job.ReadSecret("key")
		return effect.Outcome{}, nil
	})
	if _, err := e.Inspect(t.Context(), job, request.Plan{}); err != nil || got != "" {
		t.Errorf("Inspect read %q, %v", got, err)
	}
	if _, err := e.Perform(t.Context(), job); err != nil || got != "value" {
		t.Errorf("Perform read %q, %v", got, err)
	}
}

func TestAReplyThatBreaksTheContractLeavesTheOutcomeUnknown(t *testing.T) {
	for _, c := range []struct {
		outcome effect.Outcome
		err     error
		broken  bool
	}{
		{err: effect.Refuse("not_found", "no such charge")},
		{err: effect.Refuse("line\nbreak", "no such charge"), broken: true},
		{err: &effect.Deferred{Reason: reasons.ProviderApproval, Message: strings.Repeat("x", maxText+1)}, broken: true},
		{outcome: effect.Outcome{Ref: "re_1", Seen: &effect.Observation{Effect: client.Confirmed}}},
		{outcome: effect.Outcome{Ref: "re_1", Seen: &effect.Observation{Effect: "certain"}}, broken: true},
		{outcome: effect.Outcome{Ref: strings.Repeat("x", maxText+1)}, broken: true},
	} {
		e, _ := inWorker(t, func(effect.Job) (effect.Outcome, error) { return c.outcome, c.err })
		if _, err := e.Perform(t.Context(), effect.Job{}); errors.Is(err, errMalformed) != c.broken {
			t.Errorf("%.40v, %.40v: got %.80v", c.outcome, c.err, err)
		}
	}
}

func TestAWorkerCannotMarkFieldsAsTrusted(t *testing.T) {
	e, _ := inWorker(t, func(effect.Job) (effect.Outcome, error) {
		return effect.Outcome{Result: map[string]string{"to": "x"}, Fields: policy.Fields{Trusted: []string{"to"}}}, nil
	})
	if got, err := e.Perform(t.Context(), effect.Job{}); err != nil || got.Result == nil || got.Fields.Trusted != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAJobThatReachedNoWorkerFailsUnlessItIsAResend(t *testing.T) {
	e, server := inWorker(t, nil)
	server.Close()
	for _, resend := range []bool{false, true} {
		_, err := e.Perform(t.Context(), effect.Job{Resend: resend})
		if refused := errors.As(err, new(*effect.Refusal)); err == nil || refused == resend {
			t.Errorf("with resend %v: %v", resend, err)
		}
	}
}
