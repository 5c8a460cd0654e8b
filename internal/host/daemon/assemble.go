// Package daemon puts a broker together from its config, and runs it.
package daemon

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/effects/enrollment"
	"countersign/internal/host/effects/hook"
	"countersign/internal/host/effects/network"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/host/effects/policychange"
	"countersign/internal/host/effects/record"
	"countersign/internal/host/effects/schedule"
	"countersign/internal/host/effects/tool"
	"countersign/internal/host/renewal"
	"countersign/internal/host/secret"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/worker"
	"countersign/internal/worker/confine"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/providers/message"
	"countersign/internal/worker/remote"
	"countersign/internal/worker/rpc"
	"countersign/internal/worker/sandbox/space"
	"countersign/internal/worker/workspace/files"
	"countersign/internal/worker/workspace/process"
	"countersign/pkg/action"
)

// Parts is what carries a broker's decisions out. Making it starts no worker and contacts nobody.
type Parts struct {
	monitor.Outside

	workers     *supervisor.Supervisor
	codesWorker supervisor.Worker
	slackWorker rpc.Target // or nil
	tables      *record.Tables
	plugins     *plugin.Host
	network     *network.Host
}

// Close stops the workers.
func (p *Parts) Close() {
	p.plugins.Close()
	p.workers.Close()
}

// workspaceIdleTimeout is how long a workspace's worker stays without a job. There may be thousands of workspaces.
const workspaceIdleTimeout = 5 * time.Minute

// Assemble gives each action its effect, and each effect that does I/O its worker.
func Assemble(c *config.Config, l *ledger.Ledger, providers Providers) (*Parts, error) {
	p := &Parts{workers: new(supervisor.Supervisor)}
	p.tables = &record.Tables{Config: c, Ledger: l, Workers: p.workers}
	p.network = &network.Host{Workers: p.workers, Roots: providers.Roots, Secrets: secret.Cache{Resolver: c.Secrets()}}
	p.Proxy = p.network
	secrets := &renewal.Secrets{Store: c.Secrets(), Worker: p.workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.OAuth, Roots: providers.Roots}})}
	p.Secrets, p.Catalog = secrets.Read, plugin.Catalog
	p.OIDC = verifierAt(p.workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.Issuers, Roots: providers.Roots}}), c)
	p.plugins = plugin.NewHost(c, l, p.workers, p.network, secrets)
	install := plugin.Install{Host: p.plugins}
	p.Effects = map[string]effect.Effect{
		// These work on the ledger, or on nothing, so they run in this process. Sources and plugins are read by workers all the same.
		"policy.modify":   policychange.Effect{Config: c, Ledger: l},
		"approver.enroll": enrollment.Effect{Ledger: l},
		"schedule.create": schedule.Change{Ledger: l},
		"schedule.modify": schedule.Change{Ledger: l},
		"schedule.list":   schedule.List{Ledger: l},
		"record.read":     record.Read{Tables: p.tables},
		"note.write":      record.Note{Tables: p.tables},
		"plugin.install":  install,
		"plugin.update":   install,
		"plugin.enable":   install,
		"tool.call":       tool.Either{Plugin: tool.Call{Host: p.plugins}, Service: p.services(providers, secrets)},
		"resource.read":   tool.Read{Host: p.plugins},
		"host.use":        hook.Use{},

		"net.connect": remote.Effect{Local: egress.New(nil), Worker: p.sharedWorker(worker.Setup{Kind: worker.Egress, Roots: providers.Roots})},
	}
	p.addWorkspaces(c)
	p.addNotices(providers)
	if err := p.addProviders(providers); err != nil {
		return nil, fmt.Errorf("%s: [smtp]: %w", c.Path, err)
	}
	return p, nil
}

func (p *Parts) services(providers Providers, secrets *renewal.Secrets) tool.Service {
	stripe := tool.Account{URL: cmp.Or(strings.TrimSuffix(providers.stripe.BaseURL, "/"), "https://api.stripe.com"), Key: providers.stripe.Key}
	return tool.Service{Secrets: secrets, Providers: map[string]tool.Account{string(action.Stripe): stripe}, Worker: func(name string) rpc.Target {
		return p.workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.Services, Roots: providers.Roots}, Of: name, Idle: workspaceIdleTimeout})
	}}
}

// sharedWorker sends every job to the one worker that has this setup.
func (p *Parts) sharedWorker(setup worker.Setup) func(effect.Job) rpc.Target {
	w := p.workers.Worker(supervisor.Spec{Setup: setup})
	return func(effect.Job) rpc.Target { return w }
}

func (p *Parts) addWorkspaces(c *config.Config) {
	for name, local := range files.Effects() {
		p.Effects[name] = remote.Effect{Local: local, Worker: p.workspaceWorker}
	}
	launcher := func(job effect.Job, step remote.Step) []rpc.Handler {
		return process.Launcher{Job: job, SingleAccount: c.SingleAccount, Store: space.Store(c.Sandboxes()), Proxy: p.network}.Handlers(step == remote.Performing)
	}
	p.Effects["process.spawn"] = &process.Queue{Effect: remote.Effect{Local: process.Spawn{}, Worker: p.workspaceWorker, Callbacks: launcher}}
}

// workspaceWorker returns the worker that may use a job's workspace, and no other folder.
func (p *Parts) workspaceWorker(job effect.Job) rpc.Target {
	places := func() []confine.Place {
		if job.Root == "" {
			return nil
		}
		root := files.TryRoot(job.Root)
		if root == nil {
			return nil
		}
		return []confine.Place{{File: root, Access: confine.UseFolder}}
	}
	return p.workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.Workspace}, Of: job.Root, Places: places, Idle: workspaceIdleTimeout})
}

// addProviders gives each provider a worker with its own credentials alone.
func (p *Parts) addProviders(providers Providers) error {
	if providers.Stripe != nil {
		stripeWorker := p.sharedWorker(worker.Setup{Kind: worker.Stripe, Stripe: providers.stripe})
		for name, local := range providers.Stripe.Effects() {
			p.Effects[name] = remote.Lister{Effect: remote.Effect{Local: local, Worker: stripeWorker}, Action: name}
		}
	}
	if providers.Twilio != nil {
		p.codesWorker = p.workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.Codes, Twilio: providers.twilio}})
		p.Codes = remote.Verifier{Worker: p.codesWorker}
	}
	local, err := message.New(providers.Twilio, providers.SMTP)
	if err != nil {
		return err
	}
	// Without its provider, a message is refused here: there is no worker to start.
	byKind := message.ByKind{Effect: local, SMS: local, Email: local}
	if providers.Twilio != nil {
		texts := providers.twilio
		texts.VerifyService = "" // Twilio has one token for both, but only the worker for codes learns which service checks them.
		byKind.SMS = remote.Effect{Local: local, Worker: p.sharedWorker(worker.Setup{Kind: worker.SMS, Twilio: texts})}
	}
	if providers.SMTP != nil {
		byKind.Email = remote.Effect{Local: local, Worker: p.sharedWorker(worker.Setup{Kind: worker.Email, SMTP: *providers.SMTP})}
	}
	p.Effects["message.send"] = byKind
	return nil
}
