package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/worker/providers/message"
	"countersign/internal/worker/providers/twilio"
)

// callTimeout bounds each question to a provider or to the broker.
const callTimeout = 15 * time.Second

// minCodeLength keeps five guesses at a code to one chance in 200,000.
const minCodeLength = 6

// providers tries each one apart, so that a fault in one hides nothing about another.
func (e *exam) providers(ctx context.Context) {
	c := e.config
	if c.Simulated {
		e.add("providers", Warn, "base_url points at a simulator, whose codes prove nothing", "remove base_url before going live")
	}
	var stripeOK, twilioOK bool
	if c.Stripe != nil {
		if p, ok := e.connect("stripe", func(only *config.Config) { only.Stripe = c.Stripe }); ok {
			stripeOK = true
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			if err := p.Stripe.Ping(ctx); err != nil {
				e.add("stripe", Fail, err.Error(), "put a current key in "+string(c.Stripe.Key)+", and check that this host can reach Stripe with no proxy")
			}
			e.pass("stripe", map[bool]string{true: "the live key", false: "the test key"}[p.Stripe.Live()]+" is accepted (its permissions are not checked)")
		}
	}
	if c.Twilio != nil {
		if p, ok := e.connect("twilio", func(only *config.Config) { only.Twilio = c.Twilio }); ok {
			twilioOK = true
			e.verify(ctx, p.Twilio)
			e.texts(ctx, p.Twilio)
		}
	}
	if stripeOK && twilioOK {
		e.connect("providers", func(both *config.Config) { both.Stripe, both.Twilio = c.Stripe, c.Twilio })
	}
	if c.SMTP != nil {
		if p, ok := e.connect("smtp", func(only *config.Config) { only.SMTP = c.SMTP }); ok {
			if _, err := message.New(nil, p.SMTP); err != nil {
				e.explain("smtp", Fail, err.Error(), "correct [smtp] in "+c.Path)
			}
			e.pass("smtp", "the settings are well formed (the server is not contacted)")
		}
	}
}

// connect makes the clients of the tables that choose puts into an otherwise bare config.
func (e *exam) connect(check string, choose func(*config.Config)) (daemon.Providers, bool) {
	c := *e.config
	c.Stripe, c.Twilio, c.SMTP, c.Slack, c.Ntfy = nil, nil, nil, nil, nil
	choose(&c)
	for _, ref := range (&exam{config: &c}).secrets() {
		if _, err := c.Credential(ref); err != nil {
			e.add(check, Skip, "not tried", "fix the secrets first")
			return daemon.Providers{}, false
		}
	}
	p, err := daemon.ReadProviders(&c)
	if err != nil {
		e.explain(check, Fail, err.Error(), "correct that in "+c.Path+", or in the secret that it names")
	}
	return p, err == nil
}

func (e *exam) verify(ctx context.Context, client *twilio.Client) {
	c := e.config
	if c.Twilio.VerifyService == "" {
		e.add("twilio", Skip, "Verify was not tried, since there is no verify_service to read", "set verify_service if any grant needs approval")
		return
	}
	service, err := client.Service(ctx)
	refused, _ := errors.AsType[*twilio.Refused](err)
	switch {
	case refused != nil && refused.Status == http.StatusNotFound:
		e.add("twilio", Fail, "this Twilio account has no such Verify service", "copy the service's SID from the Twilio console into verify_service")
	case refused != nil:
		e.explain("twilio", Fail, err.Error(), "use live credentials, not test ones, and let a restricted key read the Verify service")
	case err != nil:
		e.add("twilio", Fail, err.Error(), "check that this host can reach Twilio with no proxy")
	}
	if err != nil {
		return
	}
	e.pass("twilio", "the credentials are accepted")

	if service.CustomCode {
		e.add("verify", Fail, "custom codes are on, so whoever holds the Twilio credentials can choose a code", "turn custom codes off in the service's settings")
	}
	if service.PSD2 != c.Twilio.PSD2 {
		e.add("verify", Fail, fmt.Sprintf("the service has PSD2 %s, and the config says psd2 = %t", map[bool]string{true: "on", false: "off"}[service.PSD2], c.Twilio.PSD2),
			fmt.Sprintf("set psd2 = %t under [twilio], or use another service", service.PSD2))
	}
	if service.CodeLength < minCodeLength {
		e.add("verify", Fail, fmt.Sprintf("codes have %d digits, which is too few against guessing", service.CodeLength),
			fmt.Sprintf("set the service's code length to %d or more", minCodeLength))
	}
	if !c.ShowsRequests() {
		e.add("verify", Warn, "an approver's phone shows a code, but not what it approves", "set from or psd2 under [twilio]")
	}
	e.pass("verify", fmt.Sprintf("codes have %d digits, and custom codes are off", service.CodeLength))
}
