package worker

import (
	"fmt"
	"os"
	"slices"

	"countersign/internal/worker/checkpoints"
	"countersign/internal/worker/confine"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/forward"
	"countersign/internal/worker/issuers"
	"countersign/internal/worker/metrics"
	"countersign/internal/worker/notifier"
	"countersign/internal/worker/oauth"
	"countersign/internal/worker/providers/message"
	"countersign/internal/worker/providers/stripe"
	"countersign/internal/worker/providers/twilio"
	"countersign/internal/worker/proxy"
	"countersign/internal/worker/remote"
	"countersign/internal/worker/rpc"
	"countersign/internal/worker/schemas"
	"countersign/internal/worker/services"
	"countersign/internal/worker/tools"
	"countersign/internal/worker/workspace/files"
	"countersign/internal/worker/workspace/process"
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/policy"
)

// Kind says what a worker does.
type Kind string

// The kinds of worker.
const (
	Stripe      Kind = "stripe"
	Codes       Kind = "codes" // approvers' codes; apart from SMS, so that it never sees an agent's call
	SMS         Kind = "sms"
	Email       Kind = "email"
	Egress      Kind = "egress" // one for the calls of net.connect, and one for each sandbox that has the proxy, plugin that has plain TCP, or remote server
	Checkpoints Kind = "checkpoints"
	Workspace   Kind = "workspace" // one for each workspace
	Records     Kind = "records"   // one for each source
	Plugin      Kind = "plugin"    // one for each running plugin
	Schemas     Kind = "schemas"   // one for each plugin
	Services    Kind = "services"  // one for each service
	Database    Kind = "database"  // one for each source of records in PostgreSQL
	Issuers     Kind = "issuers"
	OAuth       Kind = "oauth"
	Metrics     Kind = "metrics"
	Notices     Kind = "notices" // one for each service that tells approvers of requests
)

// Network reports whether a worker of this kind may open connections.
func (k Kind) Network() bool {
	return slices.Contains([]Kind{Stripe, Codes, SMS, Email, Egress, Checkpoints, Notices, Issuers, OAuth, Services, Database}, k)
}

// MostlyWaits reports whether a worker of this kind has little to work out for itself, so that one processor is enough.
func (k Kind) MostlyWaits() bool {
	return slices.Contains([]Kind{Stripe, Codes, SMS, Email, Checkpoints, Notices, OAuth, Metrics, Plugin}, k)
}

// Setup is all that a worker is told at its start. Only the settings of its own kind are set.
type Setup struct {
	Kind   Kind
	Places []confine.Access // for each place that it inherits
	Files  int              // how many further files it inherits

	Stripe      stripe.Settings        `json:",omitzero"`
	Twilio      twilio.Settings        `json:",omitzero"`
	SMTP        message.SMTP           `json:",omitzero"`
	Checkpoints checkpoints.Settings   `json:",omitzero"`
	Slack       notifier.SlackSettings `json:",omitzero"`
	Ntfy        notifier.Ntfy          `json:",omitzero"`
	Roots       []byte                 `json:",omitzero"` // in PEM, which an egress worker trusts beside the system's
	Authority   string                 `json:",omitzero"` // of an egress worker that is a sandbox's proxy
	Forward     []string               `json:",omitzero"` // of one that forwards each socket that it inherits
	Remote      *tools.Remote          `json:",omitzero"` // of one that speaks to a remote server
	Service     policy.Service         `json:",omitzero"` // of a worker for notices
}

// Handlers returns what a worker of a kind answers.
func Handlers(s Setup, inherited []*os.File) ([]rpc.Handler, error) {
	switch s.Kind {
	case Stripe:
		client, err := stripe.New(s.Stripe)
		if err != nil {
			return nil, err
		}
		return serve(client.Effects()), nil
	case Codes:
		client, err := twilio.New(s.Twilio)
		if err != nil {
			return nil, err
		}
		return remote.ServeVerifier(client, client.Trouble), nil
	case SMS:
		client, err := twilio.New(s.Twilio)
		if err != nil {
			return nil, err
		}
		return serveMessages(client, nil)
	case Email:
		return serveMessages(nil, &s.SMTP)
	case Egress:
		return serveEgress(s, inherited)
	case Issuers:
		return issuers.Serve(egress.New(s.Roots).Client()), nil
	case OAuth:
		return oauth.Serve(egress.New(s.Roots).Client()), nil
	case Services:
		return services.Serve(egress.New(s.Roots).Client()), nil
	case Schemas:
		return schemas.Serve(), nil
	case Checkpoints:
		return checkpoints.Serve(s.Checkpoints)
	case Notices:
		return serveNotices(s)
	case Workspace:
		return remote.ServeEffects(workspaceEffect), nil
	case Records, Database:
		return records.Serve(), nil
	case Plugin:
		return tools.Serve(inherited[0], inherited[1]), nil
	case Metrics:
		return metrics.Serve(inherited[0], inherited[1])
	}
	return nil, fmt.Errorf("there is no worker of the kind %q", s.Kind)
}

func serve(effects map[string]effect.Effect) []rpc.Handler {
	return remote.ServeEffects(func(action string, _ *rpc.Line) effect.Effect { return effects[action] })
}

func serveEgress(s Setup, inherited []*os.File) ([]rpc.Handler, error) {
	switch {
	case s.Forward != nil:
		return forward.Serve(inherited, s.Forward)
	case s.Remote != nil:
		return tools.ServeRemote(*s.Remote, egress.New(s.Roots)), nil
	case len(inherited) > 0:
		return proxy.Handlers(egress.New(s.Roots), s.Authority, inherited[0], inherited[1])
	}
	return serve(map[string]effect.Effect{"net.connect": egress.New(s.Roots)}), nil
}

func serveMessages(sms *twilio.Client, smtp *message.SMTP) ([]rpc.Handler, error) {
	sender, err := message.New(sms, smtp)
	if err != nil {
		return nil, err
	}
	return serve(map[string]effect.Effect{"message.send": sender}), nil
}

func workspaceEffect(action string, back *rpc.Line) effect.Effect {
	if action == "process.spawn" {
		return process.Spawn{Host: process.RemoteHost{Line: back}}
	}
	return files.Effects()[action]
}

func serveNotices(s Setup) ([]rpc.Handler, error) {
	switch s.Service {
	case policy.ViaSlack:
		slack, err := notifier.NewSlack(s.Slack)
		if err != nil {
			return nil, err
		}
		return slack.Handlers(), nil
	case policy.ViaSMS:
		client, err := twilio.New(s.Twilio)
		return notifier.Serve(notifier.SMS{Client: client}), err
	case policy.ViaEmail:
		return notifier.Serve(notifier.Email{SMTP: s.SMTP}), nil
	}
	return notifier.Serve(s.Ntfy), nil
}
