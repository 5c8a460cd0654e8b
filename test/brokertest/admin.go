package brokertest

import (
	"context"

	"countersign/internal/host/daemon"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
)

// An administrator's commands open the ledger themselves, so these work whether or not the broker is running.

// Everyone is the subject of the switch that stops all subjects.
const Everyone = operator.Everyone

var root = request.Peer{UID: uint32(Admin.Account)}

func (b *Broker) ledgerOptions() ledger.Options {
	b.T.Helper()
	options := b.config().Ledger()
	options.Clock = b.Now
	return options
}

func (b *Broker) openLedger() *ledger.Ledger {
	b.T.Helper()
	l, err := ledger.Open(b.ledgerOptions())
	b.Must(err)
	return l
}

// Kill engages the switch of a subject, or of Everyone, in the ledger.
func (b *Broker) Kill(subject string) {
	b.T.Helper()
	_, err := ledger.Engage(b.ledgerOptions(), operator.Switch{Subject: subject, By: Admin.Name}, root, nil)
	b.Must(err)
}

// Resume clears a switch, which must be engaged.
func (b *Broker) Resume(subject string) {
	b.T.Helper()
	l := b.openLedger()
	defer l.Close()
	var cleared bool
	b.Must(l.Write(func(tx *ledger.Tx) error {
		cleared = tx.Resume(subject, Admin.Name, &root)
		return nil
	}))
	if !cleared {
		b.T.Fatalf("the switch of %q was not engaged", subject)
	}
}

// Apply applies the policy file. Its error says why the policy was not accepted.
func (b *Broker) Apply() (monitor.Applied, error) {
	b.T.Helper()
	c := b.config()
	next, source, err := c.LoadPolicy(b.Policy)
	if err != nil {
		return monitor.Applied{}, err
	}
	l := b.openLedger()
	defer l.Close()
	parts, err := daemon.Assemble(c, l, daemon.Providers{})
	b.Must(err)
	defer parts.Close()
	version := ledger.Version{Peer: root, AppliedBy: Admin.Name, Source: source}
	return monitor.New(c, l, parts.Outside).Apply(context.Background(), next, version, false)
}

// ChangePolicy replaces a text in the policy file, and applies it.
func (b *Broker) ChangePolicy(from, to string) monitor.Applied {
	b.T.Helper()
	b.Edit(b.Policy, from, to)
	applied, err := b.Apply()
	b.Must(err)
	return applied
}
