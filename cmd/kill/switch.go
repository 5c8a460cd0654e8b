package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/monitor/latch"
	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/published"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/policy"
)

// patience is how long status and resume wait for another process's write.
const patience = 2 * time.Second

// brokerWithin is how long the broker gets to answer. It gives up on the ledger after two seconds itself.
const brokerWithin = 5 * time.Second

// host says how this account can reach the switch: in the ledger itself, or only through the broker.
type host struct {
	config *config.Config // nil unless this account may open the ledger
	why    error          // why config is nil
	public string
	peer   request.Peer
}

func find(path string) host {
	h := host{public: wire.Dir(), peer: request.Self()}
	// A mistake elsewhere in the config must not stop an administrator from using the switch.
	c, err := config.Load(path)
	if c == nil {
		h.why = err
		return h
	}
	if os.Getenv("COUNTERSIGN_DIR") == "" {
		h.public = c.PublicDir
	}
	h.why = account.BecomeOwner(c.StateDir)
	if h.why != nil {
		h.why = errors.Join(err, h.why)
		return h
	}
	if owner, _, _ := account.Owner(c.StateDir); owner != account.Self() {
		h.why = fs.ErrPermission
		return h
	}
	h.config = c
	return h
}

func (h host) open() (*ledger.Ledger, error) {
	options := h.config.Ledger()
	options.Patience = patience
	return ledger.Open(options)
}

func (h host) engage(ctx context.Context, s operator.Switch) (ledger.Engaged, error) {
	if h.config == nil {
		engaged, err := h.askBroker(ctx, s)
		return ledger.Engaged{Switch: engaged}, err
	}
	return ledger.Engage(h.config.Ledger(), s, h.peer, func(tx *ledger.ReadTx) error { return known(tx, s.Subject) })
}

// askBroker has the running broker engage the switch. It tries the socket that no agent can reach, and then the operator's.
func (h host) askBroker(ctx context.Context, s operator.Switch) (operator.Switch, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerWithin)
	defer cancel()
	m := operator.Message{Op: "kill", By: s.By, Subject: s.Subject, Reason: s.Reason}
	err := wire.Call(ctx, h.public, wire.KillSocket, m, &s)
	if e, ok := errors.AsType[*wire.Error](err); ok && e.Reason == string(reasons.BrokerDown) {
		err = operator.Call(ctx, h.public, m, &s)
	}
	e, failed := errors.AsType[*wire.Error](err)
	if !failed {
		return s, err
	}
	if e.Reason == string(reasons.ReplyLost) {
		e.Message = "NOTHING IS KNOWN TO BE STOPPED: the broker did not answer; run this as root or the broker's account, which needs no broker"
		return s, e
	}
	e.Message = "NOTHING IS STOPPED: " + e.Message
	if e.Reason == string(reasons.BrokerDown) || h.peer.UID == 0 {
		e.Message += fmt.Sprintf("\nwithout the broker this needs root or the broker's account, and its --config (%v)", h.why)
	}
	return s, e
}

// known checks that the policy has a subject, so that a misspelt name is not reported as stopped.
// If the policy cannot be read, any name is accepted.
func known(tx *ledger.ReadTx, subject string) error {
	if subject == ledger.Everyone {
		return nil
	}
	v := tx.Active()
	if v == nil {
		return nil
	}
	p, _ := policy.Parse("", v.Source, policy.Elsewhere(account.Lookup))
	if p != nil && p.Subjects[subject] == nil {
		return wire.Errorf(reasons.Invalid, "NOTHING IS STOPPED: the policy has no subject %q; leave --subject out to stop everyone", subject)
	}
	return nil
}

func (h host) resume(subject, by string) (cleared bool, engaged []operator.Switch, err error) {
	if h.config == nil && errors.Is(h.why, fs.ErrPermission) {
		return false, nil, wire.Refusef(reasons.NotAnAdministrator, "only root or the broker's account can clear a switch")
	} else if h.config == nil {
		return false, nil, h.why
	}
	l, err := h.open()
	if err != nil {
		return false, nil, err
	}
	defer l.Close()
	err = l.Write(func(tx *ledger.Tx) error {
		cleared, engaged = tx.Resume(subject, by, &h.peer), tx.Switches()
		return nil
	})
	return cleared, engaged, err
}

func (h host) status() (engaged []operator.Switch, err error) {
	if h.config == nil {
		engaged, err = published.Switches(h.public)
		if err != nil {
			return nil, fmt.Errorf("cannot read shared.db in %s (%w) or open the ledger (%w); check COUNTERSIGN_DIR or --config", h.public, err, h.why)
		}
		return append(engaged, h.askLatched()...), nil
	}
	latched := latch.Switches(h.config.StateDir)
	l, err := h.open()
	if err == nil {
		defer l.Close()
		err = l.Read(func(tx *ledger.ReadTx) error { engaged = tx.Switches(); return nil })
	}
	if err != nil { // The published copy may be behind, so it can show that a switch is engaged, and never that none is.
		engaged, _ = published.Switches(h.public)
	}
	engaged = append(engaged, latched...)
	if len(engaged) > 0 {
		return engaged, nil
	}
	return nil, err
}

// askLatched returns the switches that the broker's host has latched, which shared.db does not show. Only an approver can ask.
func (h host) askLatched() (latched []operator.Switch) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = wire.Call(ctx, h.public, wire.KillSocket, operator.Message{Op: "latched"}, &latched)
	return latched
}
