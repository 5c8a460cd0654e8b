package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/host/effects/schedule"
	"countersign/internal/host/health"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/internal/worker/confine"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/audit"
)

// System is what a broker trusts the operating system for: the time, and who is on a socket.
type System struct {
	Now    func() time.Time // if nil, the ledger reads the wall clock itself
	PeerOf func(*net.UnixConn) (request.Peer, error)
}

// Serve runs a broker until ctx ends. A nil system means the real one. Its health includes the caller's checks.
func Serve(ctx context.Context, c *config.Config, system *System, checks ...health.Check) error {
	if system == nil {
		system = &System{PeerOf: monitor.KernelPeer}
	}
	if err := Prepare(c); err != nil {
		return err
	}
	lock, err := ledger.Own(c.StateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	// This comes before shared.db and broker.pub are replaced, since they would be the other broker's.
	if conn, err := net.Dial("unix", filepath.Join(c.PublicDir, wire.OperatorSocket)); err == nil {
		return errors.Join(fmt.Errorf("another broker is listening in %s; stop it, or choose another public_dir", c.PublicDir), conn.Close())
	}
	if err := plugin.RemoveStaleCopies(c); err != nil {
		return err
	}
	go space.Store(c.Sandboxes()).Tidy()
	providers, err := ReadProviders(c)
	if err != nil {
		return err
	}
	checks = append(checks, databaseCheck(c))
	counts, calls := &counters{}, &health.Providers{}
	options := c.Ledger()
	options.Create, options.Clock = true, system.Now
	options.Recorded = func(r audit.Record) {
		counts.add(r)
		calls.Note(r)
		logRecord(r)
	}
	l, err := ledger.Open(options)
	if err != nil {
		return err
	}
	defer l.Close()
	parts, err := Assemble(c, l, providers)
	if err != nil {
		return err
	}
	defer parts.Close()
	b := monitor.New(c, l, parts.Outside)
	b.PeerOf, parts.network.Door = system.PeerOf, b
	if err := l.Join(); err != nil {
		return err
	}
	if err := adopt(c, l); err != nil {
		return err
	}
	if err := b.Refresh(); err != nil {
		return err
	}
	stopShipping, shipping, err := shipCheckpoints(c, l, parts.workers)
	if err != nil {
		return err
	}
	defer stopShipping()
	sockets := map[string]*net.UnixListener{}
	names := []string{wire.KillSocket, wire.OperatorSocket, wire.AgentSocket}
	if c.Gateway != nil {
		names = slices.Insert(names, 0, wire.GatewaySocket)
	}
	for _, name := range names {
		mode := fs.FileMode(0o666) // Each account is judged by its credentials.
		if name == wire.KillSocket {
			mode = 0o600 // GuardKillSocket lets the approvers in.
		}
		sockets[name], err = listen(filepath.Join(c.PublicDir, name), mode)
		if err != nil {
			return err
		}
		defer sockets[name].Close()
	}
	b.GuardKillSocket()
	files, err := fileChecks(c, slices.Sorted(maps.Keys(sockets)))
	if err != nil {
		return err
	}
	checks = slices.Concat(checks, files, shipping, providerChecks(parts, calls), policyChecks(c, l, b, parts))
	if parts.slackWorker != nil {
		stop, check := listenToSlack(parts.slackWorker, b)
		defer stop()
		checks = append(checks, check)
	}
	b.Conditions = health.NewMonitor(checks...).Conditions
	if c.Metrics != "" {
		stop, err := serveMetrics(c.Metrics, b, counts, parts.workers)
		if err != nil {
			return err
		}
		defer stop()
	}
	if c.SingleAccount {
		slog.Warn("single_account is set: there is no boundary between the agent and the broker's secrets")
	}
	if !confine.Supported().Full() {
		slog.Warn("this host cannot confine the broker's workers; 'countersign-broker doctor' says more")
	}
	slog.Info("ready", "broker", l.Broker, "public_dir", c.PublicDir, "simulated", c.Simulated)
	// The scheduler stops first, so that it hands nothing to a broker that has stopped.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer stopServing()
		schedule.Scheduler{Ledger: l, Submit: b.Submit}.Run(ctx)
	}()
	b.Serve(serving, sockets)
	slog.Info("stopped")
	return nil
}

// listen opens a socket in place of any that was there.
func listen(path string, mode fs.FileMode) (*net.UnixListener, error) {
	if len(path) > 103 {
		return nil, fmt.Errorf("%s is too long for a socket; choose a shorter public_dir", path)
	}
	_ = os.Remove(path) // Listening reports what matters.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	return listener, os.Chmod(path, mode)
}

// logRecord tells the broker's own log of a record, without its arguments.
func logRecord(r audit.Record) {
	attrs := []slog.Attr{slog.Int64("seq", r.Seq)}
	for _, pair := range [][2]string{
		{"request", r.Request}, {"subject", r.Subject}, {"action", r.Action}, {"status", r.Status}, {"reason", r.Reason}, {"effect", r.Effect}, {"by", r.By},
	} {
		if pair[1] != "" {
			attrs = append(attrs, slog.String(pair[0], pair[1]))
		}
	}
	slog.LogAttrs(context.Background(), slog.LevelInfo, string(r.Type), attrs...)
}
