// Package daemon puts a broker together from its config, and runs it.
package daemon

import (
	"fmt"
	"os"

	"countersign/internal/monitor/approval"
	"countersign/internal/monitor"
	"countersign/internal/host/config"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/workspace/files"
	"countersign/internal/worker/tools/hook"
	"countersign/internal/worker/providers/message"
	"countersign/internal/host/effects/policychange"
	"countersign/internal/worker/workspace/process"
	"countersign/internal/host/effects/record"
	"countersign/internal/host/effects/schedule"
	"countersign/internal/worker/providers/stripe"
	"countersign/internal/worker/tools/tool"
	"countersign/internal/worker/egress"
	"countersign/internal/monitor/ledger"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/worker/providers/twilio"
)

// Providers holds a client for each provider that the config sets up. Making them contacts nobody.
type Providers struct {
	Stripe *stripe.Client
	Twilio *twilio.Client
	SMTP   *message.SMTP
}

// Connect reads the config's secrets and makes its clients.
func Connect(c *config.Config) (p Providers, err error) {
	if s := c.Stripe; s != nil {
		settings := stripe.Settings{BaseURL: s.BaseURL}
		if settings.Key, err = c.Credential(s.Key); err == nil {
			p.Stripe, err = stripe.New(settings)
		}
		if err != nil {
			return p, fmt.Errorf("%s: [stripe]: %w", c.Path, err)
		}
	}
	if t := c.Twilio; t != nil {
		settings := twilio.Settings{AccountSID: t.AccountSID, APIKey: t.APIKey, VerifyService: t.VerifyService, From: t.From, PSD2: t.PSD2, BaseURL: t.BaseURL}
		if settings.AuthToken, err = c.Credential(t.AuthToken); err == nil {
			p.Twilio, err = twilio.New(settings)
		}
		// Whoever can reach a simulator can read its codes, so they must never approve real money.
		if err == nil && t.BaseURL != "" && p.Stripe != nil && p.Stripe.Live() {
			err = fmt.Errorf("base_url is refused beside a live Stripe key; remove it, or use a test key")
		}
		if err != nil {
			return p, fmt.Errorf("%s: [twilio]: %w", c.Path, err)
		}
	}
	if s := c.SMTP; s != nil {
		p.SMTP = &message.SMTP{Address: s.Address, Username: s.Username, From: s.From, ImplicitTLS: s.ImplicitTLS}
		if s.Password != "" {
			p.SMTP.Password, err = c.Credential(s.Password)
		}
		if s.CAFile != "" && err == nil {
			p.SMTP.RootCAs, err = os.ReadFile(s.CAFile)
		}
		if err != nil {
			return p, fmt.Errorf("%s: [smtp]: %w", c.Path, err)
		}
	}
	return p, nil
}

// Effects returns an effect for each action that the providers can carry out.
func Effects(c *config.Config, l *ledger.Ledger, p Providers) (map[string]effect.Effect, error) {
	effects := map[string]effect.Effect{"policy.modify": policychange.Effect{Config: c, Ledger: l}}
	tables := &record.Tables{Config: c, Ledger: l}
	effects["record.read"], effects["note.write"] = record.Read{Tables: tables}, record.Note{Tables: tables}
	effects["net.connect"] = egress.New(c.Secrets())
	effects["fs.read"], effects["fs.write"], effects["fs.delete"] = files.Read{}, files.Write{}, files.Delete{}
	effects["schedule.create"], effects["schedule.modify"], effects["schedule.list"] = schedule.Change{Ledger: l}, schedule.Change{Ledger: l}, schedule.List{Ledger: l}
	effects["host.use"] = hook.Use{}
	effects["process.spawn"] = process.New(c)
	plugins := plugin.Install{Host: plugin.NewHost(c, l)}
	effects["plugin.install"], effects["plugin.update"], effects["plugin.enable"], effects["tool.call"] = plugins, plugins, plugins, tool.Call{Host: plugins.Host}
	if p.Stripe != nil {
		effects["stripe.refund"], effects["stripe.charge"], effects["stripe.transfer"] = p.Stripe.Refund(), p.Stripe.Charge(), p.Stripe.Transfer()
	}
	var err error
	if effects["message.send"], err = message.New(p.Twilio, p.SMTP); err != nil {
		return nil, fmt.Errorf("%s: [smtp]: %w", c.Path, err)
	}
	return effects, nil
}

// Assemble returns a broker that uses the providers.
func Assemble(c *config.Config, l *ledger.Ledger, p Providers) (*monitor.Broker, error) {
	effects, err := Effects(c, l, p)
	if err != nil {
		return nil, err
	}
	return newBroker(c, l, p, effects), nil
}

func newBroker(c *config.Config, l *ledger.Ledger, p Providers, effects map[string]effect.Effect) *monitor.Broker {
	var backend verifier.Verifier
	if p.Twilio != nil {
		backend = p.Twilio
	}
	return monitor.New(c, l, effects, backend)
}
