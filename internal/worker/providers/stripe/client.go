// Package stripe moves money through Stripe: refunds, off-session charges and
// transfers. Each payment is sent once per attempt, under an idempotency key
// and tags that name its request, so that a lost reply can be settled later.
// No error of this package quotes the key or Stripe's own error text.
package stripe

import (
	"context"
	"errors"
	"net/http"
	"strings"

	sdk "github.com/stripe/stripe-go/v76"
	"github.com/stripe/stripe-go/v76/account"
	"github.com/stripe/stripe-go/v76/charge"
	"github.com/stripe/stripe-go/v76/customer"
	"github.com/stripe/stripe-go/v76/paymentintent"
	"github.com/stripe/stripe-go/v76/paymentmethod"
	"github.com/stripe/stripe-go/v76/refund"
	"github.com/stripe/stripe-go/v76/transfer"

	"countersign/internal/text/lazy"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
)

// Settings says which Stripe account to use.
type Settings struct {
	Key     string // a secret or restricted key
	BaseURL string // a simulator on loopback; empty means Stripe
}

// Client is one Stripe account. It is safe for concurrent use.
type Client struct {
	mode      string // live, test or simulated, as an approver sees it
	accounts  account.Client
	charges   charge.Client
	customers customer.Client
	intents   paymentintent.Client
	methods   paymentmethod.Client
	refunds   refund.Client
	transfers transfer.Client
}

var keyShape = lazy.Regexp(`^[sr]k_(test|live)_\w+$`)

// New checks the settings and contacts nobody.
func New(s Settings) (*Client, error) {
	shape := keyShape().FindStringSubmatch(s.Key)
	if shape == nil {
		return nil, errors.New("the Stripe key is not a secret or restricted key: it must start with sk_test_, sk_live_, rk_test_ or rk_live_, and hold no spaces or quotes")
	}
	mode, base := shape[1], sdk.APIURL
	if s.BaseURL != "" {
		if mode == "live" {
			return nil, errors.New("a live Stripe key is never sent to a simulator: remove base_url, or use a test key")
		}
		if origin.Simulator(s.BaseURL) == nil {
			return nil, errors.New("the Stripe base_url must be a loopback address and port, such as http://127.0.0.1:7002")
		}
		mode, base = "simulated", strings.TrimSuffix(s.BaseURL, "/")
	}
	b := sdk.GetBackendWithConfig(sdk.APIBackend, &sdk.BackendConfig{
		URL:             &base,
		HTTPClient:      newHTTPClient(),
		LeveledLogger:   &sdk.LeveledLogger{Level: sdk.LevelNull},
		EnableTelemetry: sdk.Bool(false),
		// The SDK reports only its last try, so a lost reply and then a 429 would pass for a clean refusal.
		MaxNetworkRetries: sdk.Int64(0),
	})
	return &Client{
		mode:      mode,
		accounts:  account.Client{B: b, Key: s.Key},
		charges:   charge.Client{B: b, Key: s.Key},
		customers: customer.Client{B: b, Key: s.Key},
		intents:   paymentintent.Client{B: b, Key: s.Key},
		methods:   paymentmethod.Client{B: b, Key: s.Key},
		refunds:   refund.Client{B: b, Key: s.Key},
		transfers: transfer.Client{B: b, Key: s.Key},
	}, nil
}

// Refund returns the effect of stripe.refund. It is also an effect.Lister.
func (c *Client) Refund() effect.Effect { return paymentEffect{refundKind{c}} }

// Charge returns the effect of stripe.charge. It is also an effect.Lister.
func (c *Client) Charge() effect.Effect { return paymentEffect{chargeKind{c}} }

// Transfer returns the effect of stripe.transfer. It is also an effect.Lister.
func (c *Client) Transfer() effect.Effect { return paymentEffect{transferKind{c}} }

// Effects returns all three, by action.
func (c *Client) Effects() map[string]effect.Effect {
	return map[string]effect.Effect{"stripe.refund": c.Refund(), "stripe.charge": c.Charge(), "stripe.transfer": c.Transfer()}
}

// Ping checks that Stripe knows the key, and changes nothing. It does not check
// a restricted key's permissions, since those depend on which actions are granted.
func (c *Client) Ping(ctx context.Context) error {
	err := c.refunds.List(&sdk.RefundListParams{ListParams: sdk.ListParams{Context: ctx, Limit: sdk.Int64(1)}}).Err()
	if err == nil || httpStatus(err) == http.StatusForbidden {
		return nil
	}
	return safeError(err)
}

// Live reports whether the key moves real money.
func (c *Client) Live() bool { return c.mode == "live" }
