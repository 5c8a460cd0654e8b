package gateway

import (
	"context"
	"net"
	"testing"

	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
)

func TestKnownTokenDoesNotWaitBehindStrangers(t *testing.T) {
	arrived := make(chan struct{})
	c := newCallers(func(ctx context.Context, token string) (*net.UnixConn, relay.Caller, error) {
		if token == "slow" {
			arrived <- struct{}{}
			<-ctx.Done()
		}
		return nil, relay.Caller{Subject: token}, nil
	})
	_, _, _ = c.enter(t.Context(), "known")
	for range newAtOnce {
		go func() { _, _, _ = c.enter(t.Context(), "slow") }()
		<-arrived
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	for token, waits := range map[string]bool{"known": false, "new": true} {
		if _, _, err := c.enter(impatient, token); wire.Has(err, reasons.Busy) != waits {
			t.Errorf("%s: %v", token, err)
		}
	}
}
