package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"countersign/internal/host/secret"
	"countersign/internal/monitor"
	"countersign/internal/monitor/gate"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/proxy"
	"countersign/internal/worker/rpc"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

const (
	connect = "net.connect"
	// refusalPause slows a client down that is refused with no record of its own.
	refusalPause = 100 * time.Millisecond
	maxMessage   = 600 // bytes of a worker's refusal
)

func (s *session) tunnels(_ context.Context, to string) (bool, error) {
	by, _ := s.Carrier()
	return by != nil && egress.Tunnels(&gate.Gate{Policy: s.Door.Policy(), Caller: by.Caller, Action: connect}, to), nil
}

func unrecorded(reason reasons.Reason, message string) (proxy.Reply, error) {
	time.Sleep(refusalPause)
	return proxy.Reply{Answer: client.Answer{Status: client.Denied, Reason: string(reason), Message: message}}, nil
}

// ask takes a request through the door.
func (s *session) ask(ctx context.Context, q proxy.Question) (proxy.Reply, error) {
	by, acting := s.Carrier()
	// guard "proxy: a plugin has it only during a call"
	if by == nil {
		return unrecorded(reasons.NoGrant, "a plugin has the network only while one of its tools is being called")
	}
	release, ok := s.requests.take(by.Subject, maxRequests)
	// guard "proxy: a subject's requests are bounded"
	if !ok {
		return unrecorded(reasons.Busy, "too many of your requests are in progress, so nothing was sent; try again when one has ended")
	}
	defer release()
	if !isSound(q.Refusal) {
		return proxy.Reply{}, errors.New("the refusal is malformed")
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(acting, cancel)()
	held := s.Held
	if held == nil {
		held = func(client.Answer) {}
	}
	carried := monitor.Carried{Call: q.Call(), Effect: exchange{session: s, question: q, acting: acting}, Whole: q.Digest(), Wait: q.Wait, Held: held}
	answer, err := s.Door.Carry(ctx, *by, carried)
	if partial, ok := errors.AsType[*monitor.Partial](err); ok {
		ceilings := partial.Options.Ceilings
		wait := time.Duration(ceilings["wait"]) * time.Millisecond
		return proxy.Reply{ReadWhole: &proxy.Reading{MaxRequest: ceilings[action.Streaming("max_request")], Wait: wait}}, nil
	}
	if problem, ok := errors.AsType[*wire.Error](err); ok {
		return proxy.Reply{Answer: client.Answer{Status: client.Failed, Reason: problem.Reason, Message: problem.Message}}, nil
	}
	if answer.Repeat {
		time.Sleep(refusalPause)
	}
	return proxy.Reply{Answer: answer}, err
}

// isSound reports whether a worker's refusal, which may be nil, can enter the log.
func isSound(r *effect.Refusal) bool {
	return r == nil || r.Reason.Known() && len(r.Message) <= maxMessage
}

// exchange is the effect of one request that waits in a worker.
type exchange struct {
	effect.NoFacts
	session  *session
	question proxy.Question
	acting   context.Context // ends when the sandbox no longer acts for this caller
}

func (x exchange) Name(job effect.Job) (request.Plan, error) { return x.question.Name(job) }

func (x exchange) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	read := job.ReadSecret
	job.ReadSecret = func(name string) (string, error) {
		if job.Secrets[name].OAuth != nil { // Its token is kept warm for as long as it lasts.
			return read(name)
		}
		return x.session.Secrets.Read(secret.Ref(job.Secrets[name].Ref), func() (string, error) { return read(name) })
	}
	permit, err := x.question.Permit(job)
	if err != nil {
		return effect.Outcome{}, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(x.acting, cancel)()
	x.session.sending.RLock()
	defer x.session.sending.RUnlock()
	// Whatever cancels the effect ends this call, and so the stream.
	end, err := proxy.Send.Call(ctx, x.session.process, proxy.Order{Number: x.question.Number, Permit: permit})
	switch {
	case errors.Is(err, rpc.ErrNotSent):
		return effect.Outcome{}, effect.Refuse(reasons.Interrupted, "it was stopped before it began, and nothing was sent")
	case err == nil && end.Refusal != nil && isSound(end.Refusal):
		return effect.Outcome{}, end.Refusal
	case err == nil && end.Status >= 100 && end.Status <= 999:
		return effect.Outcome{Seen: observation(end)}, nil
	case permit.ReadOnly:
		return effect.Outcome{}, effect.Refuse(reasons.NoReply, "no whole reply came back; it asks for no change, so make it again")
	}
	return effect.Outcome{}, cmp.Or(err, errors.New("no reply came back"))
}

// observation is never confirmed: the server's reply is the only evidence there is.
func observation(end proxy.Ending) *effect.Observation {
	status := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", end.Status, http.StatusText(end.Status)))
	if end.Cut {
		status += ", cut short"
	}
	return &effect.Observation{Effect: client.Unconfirmed, Message: "it went through the proxy, and the reply was " + status, Detail: status}
}

// Observe is never called: a lost outcome is left to the action's own effect.
func (exchange) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.ErrNoTrace
}
