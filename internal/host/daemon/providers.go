package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"countersign/internal/host/config"
	"countersign/internal/worker/notifier"
	"countersign/internal/worker/providers/message"
	"countersign/internal/worker/providers/stripe"
	"countersign/internal/worker/providers/twilio"
	"countersign/internal/worker/rpc"
)

// Providers holds the settings of each provider that the config sets up, and a client that has checked
// them. A serving broker uses these clients only to name calls: its workers make their own.
type Providers struct {
	Stripe *stripe.Client
	Twilio *twilio.Client
	SMTP   *message.SMTP
	Slack  *notifier.Slack
	Ntfy   *notifier.Ntfy
	Roots  []byte // what ca_file holds

	stripe stripe.Settings
	twilio twilio.Settings
	slack  notifier.SlackSettings
}

// ReadProviders reads the config's secrets, and checks the settings. It contacts nobody.
func ReadProviders(c *config.Config) (p Providers, err error) {
	if err := p.readStripe(c); err != nil {
		return p, fmt.Errorf("%s: [stripe]: %w", c.Path, err)
	}
	if err := p.readTwilio(c); err != nil {
		return p, fmt.Errorf("%s: [twilio]: %w", c.Path, err)
	}
	if err := p.readSMTP(c); err != nil {
		return p, fmt.Errorf("%s: [smtp]: %w", c.Path, err)
	}
	if err := p.readSlack(c); err != nil {
		return p, fmt.Errorf("%s: [slack]: %w", c.Path, err)
	}
	if err := p.readNtfy(c); err != nil {
		return p, fmt.Errorf("%s: [ntfy]: %w", c.Path, err)
	}
	p.Roots, err = c.Roots()
	if err != nil {
		return p, err
	}
	return p, nil
}

func (p *Providers) readStripe(c *config.Config) error {
	if c.Stripe == nil {
		return nil
	}
	key, err := c.Credential(c.Stripe.Key)
	if err != nil {
		return err
	}
	p.stripe = stripe.Settings{Key: key, BaseURL: c.Stripe.BaseURL}
	p.Stripe, err = stripe.New(p.stripe)
	return err
}

func (p *Providers) readTwilio(c *config.Config) error {
	t := c.Twilio
	if t == nil {
		return nil
	}
	token, err := c.Credential(t.AuthToken)
	if err != nil {
		return err
	}
	p.twilio = twilio.Settings{
		AccountSID: t.AccountSID, APIKey: t.APIKey, AuthToken: token,
		VerifyService: t.VerifyService, From: t.From, PSD2: t.PSD2, BaseURL: t.BaseURL,
	}
	p.Twilio, err = twilio.New(p.twilio)
	if err != nil {
		return err
	}
	// Whoever can reach a simulator can read its codes, so they must never approve real money.
	if t.BaseURL != "" && p.Stripe != nil && p.Stripe.Live() {
		return errors.New("base_url is refused beside a live Stripe key; remove it, or use a test key")
	}
	return nil
}

func (p *Providers) readSMTP(c *config.Config) (err error) {
	s := c.SMTP
	if s == nil {
		return nil
	}
	p.SMTP = &message.SMTP{Address: s.Address, Username: s.Username, From: s.From, ImplicitTLS: s.ImplicitTLS}
	if s.Password != "" {
		password, err := c.Credential(s.Password)
		if err != nil {
			return err
		}
		p.SMTP.Password = rpc.Exact(password)
	}
	if s.CAFile != "" {
		p.SMTP.RootCAs, err = os.ReadFile(s.CAFile)
	}
	return err
}

func (p *Providers) readSlack(c *config.Config) (err error) {
	s := c.Slack
	if s == nil {
		return nil
	}
	// Whoever can reach a simulator can press its buttons, so they must never approve real money.
	// guard "slack: no simulator beside a live key"
	if s.BaseURL != "" && p.Stripe != nil && p.Stripe.Live() {
		return errors.New("base_url is refused beside a live Stripe key; remove it, or use a test key")
	}
	bot, noBot := c.Credential(s.BotToken)
	app, noApp := c.Credential(s.AppToken)
	if err := cmp.Or(noBot, noApp); err != nil {
		return err
	}
	p.slack = notifier.SlackSettings{BotToken: bot, AppToken: app, BaseURL: s.BaseURL}
	p.Slack, err = notifier.NewSlack(p.slack)
	return err
}

func (p *Providers) readNtfy(c *config.Config) (err error) {
	if c.Ntfy == nil {
		return nil
	}
	p.Ntfy = &notifier.Ntfy{URL: c.Ntfy.URL}
	if c.Ntfy.Token != "" {
		p.Ntfy.Token, err = c.Credential(c.Ntfy.Token)
	}
	return err
}
