package daemon

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"countersign/internal/host/health"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/text/display"
	"countersign/internal/worker"
	"countersign/internal/worker/notice"
	"countersign/internal/worker/notifier"
	"countersign/internal/worker/rpc"
	"countersign/pkg/policy"
)

// addNotices gives each service a worker. They are apart from those that send agents' messages, so that no agent's call reaches them.
func (p *Parts) addNotices(providers Providers) {
	p.Notices = map[policy.Service]notice.Sender{}
	add := func(setup worker.Setup, idle time.Duration) rpc.Target {
		setup.Kind = worker.Notices
		w := p.workers.Worker(supervisor.Spec{Setup: setup, Of: string(setup.Service), Idle: idle})
		p.Notices[setup.Service] = notifier.Remote{Worker: w}
		return w
	}
	if providers.Slack != nil {
		p.slackWorker = add(worker.Setup{Service: policy.ViaSlack, Slack: providers.slack}, 0)
	}
	if providers.Ntfy != nil {
		add(worker.Setup{Service: policy.ViaNtfy, Ntfy: *providers.Ntfy}, time.Minute)
	}
	if providers.Twilio != nil {
		texts := providers.twilio
		texts.VerifyService = ""
		add(worker.Setup{Service: policy.ViaSMS, Twilio: texts}, time.Minute)
	}
	if providers.SMTP != nil {
		add(worker.Setup{Service: policy.ViaEmail, SMTP: *providers.SMTP}, time.Minute)
	}
}

// maxReplies bounds the replies to clicks that are on their way. A further one is left out, and its click still counts.
const maxReplies = 16

// listenToSlack hands each of Slack's clicks to the broker until stop is called. It returns a check of the connection.
func listenToSlack(slack rpc.Target, b *monitor.Broker) (stop func(), check health.Check) {
	var trouble atomic.Pointer[string]
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	replies := make(chan struct{}, maxReplies)
	reply := func(a notifier.Answer) {
		defer func() { <-replies }()
		if _, err := notifier.Reply.Call(ctx, slack, a); err != nil && ctx.Err() == nil {
			slog.Warn("a click in Slack got no reply", "error", err)
		}
	}
	running.Go(func() {
		for ctx.Err() == nil {
			heard, err := notifier.NextClick.Call(ctx, slack, struct{}{})
			switch {
			case err != nil:
				trouble.Store(new("the worker that listens to Slack has stopped"))
				sleep(ctx, time.Second)
			case heard.Click == nil:
				trouble.Store(&heard.Trouble)
			default:
				answer := notifier.Answer{Click: *heard.Click, Text: b.Click(*heard.Click)}
				select {
				case replies <- struct{}{}:
					running.Go(func() { reply(answer) })
				default:
				}
			}
		}
	})
	look := func() []health.Finding {
		if why := trouble.Load(); why != nil && *why != "" {
			return []health.Finding{{Warning: true, Text: display.Cut(*why, 200) + ", so its buttons do nothing; check [slack] in the config, and the network"}}
		}
		return nil
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	return stop, health.Check{Name: "Slack", Look: look}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
