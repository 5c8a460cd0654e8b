package monitor

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Proxy is the network of sandboxes.
type Proxy interface {
	// Network returns what a caller's sandbox needs.
	Network(policy.Caller) attach.Network
	// Attach takes a sandbox's listening socket from conn, and serves it until ctx ends or conn is closed.
	Attach(ctx context.Context, conn *net.UnixConn, by Carrier, authority string, held func(client.Answer)) error
}

// stopReason returns why a confined agent may not run, or nil.
func stopReason(tx *ledger.ReadTx, pol *active, by Carrier) *wire.Error {
	switch {
	// guard "run: the switch stops the agent"
	case tx.Killed(by.Subject):
		return errAgentKilled
	case by.Run != "" && ledger.Runs.Get(tx, by.Run) == nil:
		return wire.Refusef(reasons.RunEnded, "its run was ended")
	case !pol.hasCarrier(by):
		return wire.Refusef(reasons.Stale, "the policy has changed its subject's account, purpose or workspace")
	}
	return nil
}

var errAgentKilled = wire.Refusef(reasons.Killed, "the kill switch is engaged; an administrator clears it with 'countersign-kill resume'")

// carrier returns who a message is from, if they may have a sandbox.
func (b *Broker) carrier(c *message) (Carrier, error) {
	by := Carrier{Caller: c.who, Account: &c.from.Peer}
	if c.from.Holder != "" {
		return by, wire.Errorf(reasons.NotSupported, "only an agent on the broker's host can have a sandbox")
	}
	var stop *wire.Error
	err := c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		stop = stopReason(tx, c.policy, by)
		return nil
	})
	if stop != nil {
		return by, stop
	}
	return by, err
}

func (b *Broker) describeSandbox(_ context.Context, c *message) (any, error) {
	if _, err := b.carrier(c); err != nil {
		return nil, err
	}
	s := attach.Sandbox{Subject: c.who.Subject, Network: b.proxy.Network(c.who)}
	if w := c.policy.Workspaces[c.who.Workspace]; w != nil {
		s.Root = w.Root
	}
	if b.config.SingleAccount { // Otherwise the kernel keeps them from the caller, who need not learn where they are.
		s.Hidden = b.config.Hidden(c.policy.Policy, c.who.Workspace)
	}
	return s, nil
}

// attached is the reply to attach. Once it is sent, the connection is the sandbox's.
type attached struct {
	by        Carrier
	authority string
}

func (b *Broker) attach(_ context.Context, c *message) (any, error) {
	by, err := b.carrier(c)
	if err != nil {
		return nil, err
	}
	return attached{by, c.agent.Args.Get("authority")}, nil
}

// serveSandbox gives a sandbox the proxy, and tells whoever confines it when it must end.
func (b *Broker) serveSandbox(ctx context.Context, conn *net.UnixConn, a attached) {
	tell := func(e attach.Event) {
		_ = conn.SetWriteDeadline(time.Now().Add(messageWithin))
		_ = json.NewEncoder(conn).Encode(e) // If it has gone, Attach returns.
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		if stop := b.awaitStop(ctx, a.by); stop != nil {
			tell(attach.Event{Stop: stop})
		}
	}()
	err := b.proxy.Attach(ctx, conn, a.by, a.authority, func(held client.Answer) { tell(attach.Event{Held: held.ID}) })
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		tell(attach.Event{Stop: refusal})
	} else if err != nil && ctx.Err() == nil {
		slog.Warn("a sandbox has lost its proxy", "subject", a.by.Subject, "error", err)
	}
}

// awaitStop returns why a confined agent must end. It returns nil when ctx ends, or when the ledger cannot be read.
func (b *Broker) awaitStop(ctx context.Context, by Carrier) (stop *wire.Error) {
	look := time.NewTicker(lookEvery)
	defer look.Stop()
	for {
		if ledger.Stops(b.ledger.Latched(), by.Subject) {
			return errAgentKilled
		}
		err := b.ledger.Read(func(tx *ledger.ReadTx) error {
			stop = stopReason(tx, b.active.Load(), by)
			return nil
		})
		if stop != nil || err != nil {
			return stop
		}
		select {
		case <-look.C:
		case <-ctx.Done():
			return nil
		}
	}
}
