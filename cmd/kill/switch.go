package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"countersign/internal/account"
	"countersign/internal/config"
	"countersign/internal/ledger"
	"countersign/internal/operator"
	"countersign/internal/wire"
	"countersign/pkg/policy"
)

// patience is how long kill waits for the ledger before it uses the latch.
const patience = 2 * time.Second

// host is this account's way to the switch.
type host struct {
	config *config.Config // nil unless this account may open the ledger
	why    error          // not
	public string
	uid    uint32
}

func find(path string) host {
	h := host{public: wire.Dir(), uid: account.Self()}
	// A mistake elsewhere in the config must not stand between an administrator and the switch.
	c, err := config.Load(path)
	if c == nil {
		h.why = err
		return h
	}
	if os.Getenv("COUNTERSIGN_DIR") == "" {
		h.public = c.PublicDir
	}
	if h.why = account.BecomeOwner(c.StateDir); h.why != nil {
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

func (h host) engage(ctx context.Context, s operator.Switch) (operator.Switch, error) {
	if h.config == nil {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		err := operator.Call(ctx, h.public, operator.Message{Op: "kill", By: s.By, Subject: s.Subject, Reason: s.Reason}, &s)
		if e, ok := errors.AsType[*wire.Error](err); ok && e.Reason != wire.ReplyLost {
			e.Message = "NOTHING IS STOPPED: " + e.Message
			if e.Reason == wire.BrokerDown || h.uid == 0 {
				e.Message += fmt.Sprintf("\nwithout the broker this needs root or the broker's account, and its --config (%v)", h.why)
			}
		}
		return s, err
	}
	l, err := h.open()
	if err == nil {
		defer l.Close()
		if err := known(l, s.Subject); err != nil {
			return s, err
		}
	}
	return ledger.Engage(l, h.config.StateDir, s, h.uid)
}

// known keeps a misspelt subject from passing for a stop. If the policy cannot be read, any name is taken.
func known(l *ledger.Ledger, subject string) error {
	var v *ledger.Version
	if subject == ledger.Everyone || l.Read(func(tx *ledger.Tx) error { v = tx.Active(); return nil }) != nil || v == nil {
		return nil //nolint:nilerr // Stopping comes first.
	}
	p, _ := policy.Parse("", v.Source, policy.Elsewhere(account.Lookup))
	if p != nil && p.Subjects[subject] == nil {
		return wire.Errorf(wire.Invalid, "NOTHING IS STOPPED: the policy has no subject %q; leave --subject out to stop everyone", subject)
	}
	return nil
}

func (h host) resume(subject, by string) (cleared bool, engaged []operator.Switch, err error) {
	if h.config == nil && errors.Is(h.why, fs.ErrPermission) {
		return false, nil, wire.Refusef("not_an_administrator", "only root or the broker's account can clear a switch")
	} else if h.config == nil {
		return false, nil, h.why
	}
	l, err := h.open()
	if err != nil {
		return false, nil, err
	}
	defer l.Close()
	err = l.Write(func(tx *ledger.Tx) error {
		cleared, engaged = tx.Resume(subject, by, &h.uid), tx.Switches()
		return nil
	})
	return cleared, engaged, err
}

func (h host) status() (engaged []operator.Switch, err error) {
	if h.config == nil {
		if engaged, err = ledger.SharedSwitches(h.public); err != nil {
			return nil, fmt.Errorf("cannot read shared.db in %s (%w) or open the ledger (%w); check COUNTERSIGN_DIR or --config", h.public, err, h.why)
		}
		return engaged, nil
	}
	latched := ledger.Latched(h.config.StateDir)
	l, err := h.open()
	if err == nil {
		defer l.Close()
		err = l.Read(func(tx *ledger.Tx) error { engaged = tx.Switches(); return nil })
	}
	if len(latched) > 0 {
		return append(engaged, latched...), nil
	}
	return engaged, err
}
