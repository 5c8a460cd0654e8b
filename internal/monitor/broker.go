package monitor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/monitor/approval"
	"countersign/internal/monitor/approval/codes"
	"countersign/internal/monitor/approval/notices"
	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/approval/slack"
	"countersign/internal/monitor/approval/terminal"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/oidc"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/notice"
	"countersign/internal/worker/verifier"
	"countersign/pkg/policy"
)

// Broker decides requests and carries them out.
type Broker struct {
	// Conditions, if set, adds to Health what only the rest of the program knows. It must not block.
	Conditions func() (problems, warnings []string)
	// PeerOf says who is at the other end of a connection. New sets it to KernelPeer.
	PeerOf func(*net.UnixConn) (request.Peer, error)

	config  *config.Config
	ledger  *ledger.Ledger
	effects map[string]effect.Effect
	proxy   Proxy
	catalog Catalog
	approvals
	verifyOIDC oidc.Verifier
	readSecret func(context.Context, *policy.Secret) (string, error)

	active     atomic.Pointer[active]
	loading    sync.Mutex
	guarding   sync.Mutex // the socket for kill
	serving    atomic.Bool
	work       work
	allowances *allowances
	checkups   checkups
	eraseFault atomic.Pointer[error]
}

// active is a version of the policy, parsed for this host.
type active struct {
	*policy.Policy
	version int64
}

// Outside is all that a broker acts through.
type Outside struct {
	Effects map[string]effect.Effect // by action
	Codes   verifier.Verifier        // nil if none is set up
	Notices map[policy.Service]notice.Sender
	Proxy   Proxy
	Catalog Catalog
	OIDC    oidc.Verifier
	Secrets func(context.Context, *policy.Secret) (string, error) // returns what is to be sent for one
}

// approvals is every way to ask a person.
type approvals struct {
	team     approval.Team
	codes    *codes.Method
	passkeys *passkeys.Method
	slack    slack.Method
	notices  *notices.Outbox
}

func newApprovals(c *config.Config, l *ledger.Ledger, o Outside) approvals {
	a := approvals{
		codes:    &codes.Method{Ledger: l, Provider: o.Codes},
		passkeys: &passkeys.Method{Ledger: l},
		slack:    slack.Method{Ledger: l},
		notices:  &notices.Outbox{Ledger: l, Senders: o.Notices},
	}
	if g := c.Gateway; g != nil {
		a.passkeys.Site, a.notices.Origin = relay.Site{Origin: g.Origin, Host: g.Host}, g.Origin
	}
	if c.Slack != nil {
		a.slack.Team = c.Slack.Team
	}
	a.team = approval.Team{
		Methods: map[policy.Method]approval.Method{
			policy.Passkey: a.passkeys, policy.Code: a.codes, policy.Slack: a.slack, policy.Terminal: terminal.Method{Ledger: l},
		},
		Couriers: []approval.Courier{a.codes, a.notices},
	}
	return a
}

// New returns a broker for a ledger that has a policy. It does nothing until it is asked to, or serves.
func New(c *config.Config, l *ledger.Ledger, o Outside) *Broker {
	b := &Broker{PeerOf: KernelPeer, config: c, ledger: l, effects: o.Effects, proxy: o.Proxy, approvals: newApprovals(c, l, o), allowances: newAllowances()}
	b.catalog, b.verifyOIDC, b.readSecret = o.Catalog, o.OIDC, o.Secrets
	b.work.ctx, b.work.abort = context.WithCancel(context.Background())
	b.work.attempts, b.work.running = map[*attempt]bool{}, map[string]map[string]bool{}
	b.active.Store(&active{Policy: &policy.Policy{}})
	return b
}

// errPolicyMoved means that the policy changed between deciding and recording, so the work starts again.
var errPolicyMoved = errors.New("the policy changed")

// errIDTaken means that a new request's random id is in use, so it too starts again.
var errIDTaken = errors.New("the request's id is taken")

// errNoPolicy stands for Refresh's error, which names files and rules that are not for agents.
var errNoPolicy = wire.Errorf(reasons.PolicyUnavailable, "the broker cannot read its ledger or enforce its policy, so nothing was done; an administrator should run 'countersign-broker health'")

// Refresh loads the active policy if it has changed. While that cannot be
// enforced on this host it fails, and so does every request.
func (b *Broker) Refresh() error {
	var current bool
	err := b.ledger.Read(func(tx *ledger.ReadTx) error { current = tx.Policy == b.active.Load().version; return nil })
	if current || err != nil {
		return err
	}
	b.loading.Lock()
	defer b.loading.Unlock()
	var v *ledger.Version
	err = b.ledger.Read(func(tx *ledger.ReadTx) error {
		if tx.Policy != b.active.Load().version {
			v = tx.Active()
		}
		return nil
	})
	if v == nil || err != nil {
		return err
	}
	p, err := ParseActive(v)
	if err == nil {
		err = b.config.Admit(p)
	}
	if err != nil {
		return fmt.Errorf("the active policy cannot be enforced on this host:\n%w", err)
	}
	b.active.Store(&active{p, v.Version})
	if b.serving.Load() {
		b.GuardKillSocket()
	}
	return nil
}

// Policy returns the policy that Refresh last loaded.
func (b *Broker) Policy() *policy.Policy { return b.active.Load().Policy }

// ParseActive parses a stored policy. An account that this host lacks is no error: nobody here is that subject or approver.
func ParseActive(v *ledger.Version) (*policy.Policy, error) {
	if v == nil {
		return nil, ledger.ErrNone
	}
	return policy.Parse(fmt.Sprintf("policy version %d", v.Version), v.Source, policy.Elsewhere(account.Lookup))
}

// ActivePolicy reads a ledger's policy, for a program other than the broker.
func ActivePolicy(l *ledger.Ledger) (p *policy.Policy, err error) {
	err = l.Read(func(tx *ledger.ReadTx) (err error) {
		p, err = ParseActive(tx.Active())
		return err
	})
	return p, err
}

// withPolicy calls do with the active policy, and again whenever it returns errPolicyMoved or errIDTaken.
func (b *Broker) withPolicy(do func(*active) error) error {
	for {
		if err := do(b.active.Load()); !errors.Is(err, errPolicyMoved) && !errors.Is(err, errIDTaken) {
			return err
		}
		if err := b.Refresh(); err != nil {
			return errNoPolicy
		}
	}
}

// read and write are the ledger's, for a transaction that must see the policy p in force.
func (b *Broker) read(p *active, do func(*ledger.ReadTx) error) error {
	return b.ledger.Read(func(tx *ledger.ReadTx) error {
		if tx.Policy != p.version {
			return errPolicyMoved
		}
		return do(tx)
	})
}

func (b *Broker) write(p *active, do func(*ledger.Tx) error) error {
	return b.ledger.Write(func(tx *ledger.Tx) error {
		if tx.Policy != p.version {
			return errPolicyMoved
		}
		return do(tx)
	})
}
