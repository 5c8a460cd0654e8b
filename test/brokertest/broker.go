// Package brokertest runs a real broker in the test's process, with simulated providers and a clock
// that the test moves. It needs no root.
//
//	func TestMain(m *testing.M) { brokertest.Main(m) }
//
//	func TestLargeRefundWaitsForACode(t *testing.T) {
//		b := brokertest.Start(t, testbed.People+testbed.Refunds)
//		id := b.Refund("ch_1", "30").Want(client.Pending).ID
//		b.As(brokertest.Oncall).Approve(id).Want(client.Done)
//		b.WantRefunded(3000)
//	}
//
// The sockets, the ledger and the confined workers are the product's own. Only the two things in
// [daemon.System] are replaced: the wall clock, and the kernel's word on who has connected. So a test
// of file permissions, of peer credentials or of a crash belongs in test/e2e.
package brokertest

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/internal/worker"
	"countersign/test/testbed"
)

// Main is the body of the TestMain that a package needs, since a worker is the test's binary run again.
func Main(m *testing.M) {
	worker.Main()
	slog.SetLogLoggerLevel(slog.LevelError)
	os.Exit(m.Run())
}

// Broker is an installation, and the broker that serves it.
type Broker struct {
	testbed.Installation

	offset      atomic.Int64     // of the broker's clock from the real one
	connections atomic.Int64     // made so far
	stop        func() error     // nil unless the broker is running
	page        *httptest.Server // nil unless it has a gateway
}

// Start returns a running broker. It is stopped when the test ends.
func Start(t *testing.T, policy string) *Broker {
	t.Helper()
	b := New(t, policy)
	b.Start()
	return b
}

// New returns a broker that has not started, so that a test can first change its files or its providers.
func New(t *testing.T, policy string) *Broker {
	t.Helper()
	b := &Broker{Installation: testbed.Install(t, policy)}
	t.Cleanup(b.Stop)
	return b
}

// Start reads the config, starts the broker, and waits until it answers.
func (b *Broker) Start() {
	b.T.Helper()
	c := b.config()
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- daemon.Serve(ctx, c, &daemon.System{Now: b.Now, PeerOf: peerOf}) }()
	b.stop = func() error {
		cancel()
		return <-ended
	}
	b.Eventually("the broker answers", func() bool {
		if len(ended) > 0 {
			b.T.Fatalf("the broker did not start") // Stop reports why.
		}
		return b.As(Admin).Send(wire.OperatorSocket, operator.Message{Op: "queue"}).Err == nil
	})
}

// Stop stops the broker as SIGTERM does, if it is running.
func (b *Broker) Stop() {
	b.T.Helper()
	if b.stop == nil {
		return
	}
	err := b.stop()
	b.stop = nil
	b.Must(err)
}

// Restart leaves the broker with only what is on its disk.
func (b *Broker) Restart() {
	b.T.Helper()
	b.Stop()
	b.Start()
}

func (b *Broker) config() *config.Config {
	b.T.Helper()
	c, err := config.Load(b.Config)
	b.Must(err)
	return c
}

// Now reads the broker's wall clock. Between a test's changes it runs at the real pace.
func (b *Broker) Now() time.Time { return time.Now().Add(time.Duration(b.offset.Load())) }

// Advance has time pass for the broker and its providers. The broker's next transaction sees the new time,
// and its background work follows within a second. Timeouts and rate limits keep to the real time.
func (b *Broker) Advance(d time.Duration) {
	b.Twilio.Advance(d)
	b.Stripe.Advance(d)
	b.offset.Add(int64(d))
}

// SetClock sets only the broker's wall clock, to this far from the real one. It may go back.
func (b *Broker) SetClock(offset time.Duration) { b.offset.Store(int64(offset)) }
