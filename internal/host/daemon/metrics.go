package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"countersign/internal/host/supervisor"
	"countersign/internal/monitor"
	"countersign/internal/request/operator"
	"countersign/internal/worker"
	"countersign/internal/worker/metrics"
	"countersign/internal/worker/rpc"
	"countersign/pkg/audit"
)

// counters counts records by their labels, none of which an agent can choose freely.
type counters struct {
	mu     sync.Mutex
	counts map[[4]string]int64
}

func (c *counters) add(r audit.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[[4]string]int64{}
	}
	c.counts[[4]string{string(r.Type), r.Action, r.Status, r.Reason}]++
}

func (c *counters) lines() (lines []string) {
	c.mu.Lock()
	counts := maps.Clone(c.counts)
	c.mu.Unlock()
	for l, n := range counts {
		lines = append(lines, fmt.Sprintf("countersign_records_total{type=%q,action=%q,status=%q,reason=%q} %d\n", l[0], l[1], l[2], l[3], n))
	}
	slices.Sort(lines)
	return lines
}

// page returns the metrics in Prometheus's text format.
func page(h operator.Health, counts *counters) string {
	var text strings.Builder
	for _, gauge := range []struct {
		name, help string
		value      int64
	}{
		{"problems", "Problems that the health command lists.", int64(len(h.Problems))},
		{"warnings", "Warnings that the health command lists.", int64(len(h.Warnings))},
		{"switches_engaged", "Kill switches that are engaged.", int64(len(h.Switches))},
		{"requests_pending", "Requests that wait for a person.", int64(h.Pending)},
		{"requests_running", "Requests that are being carried out.", int64(h.Running)},
		{"requests_unknown", "Requests whose outcome is not settled.", int64(h.Unknown)},
		{"policy_version", "The active policy.", h.Policy},
		{"log_records", "Records in the log.", h.Records},
	} {
		fmt.Fprintf(&text, "# HELP countersign_%s %s\n# TYPE countersign_%[1]s gauge\ncountersign_%[1]s %[3]d\n", gauge.name, gauge.help, gauge.value)
	}
	text.WriteString("# HELP countersign_records_total Records that this broker has written since it started.\n# TYPE countersign_records_total counter\n")
	text.WriteString(strings.Join(counts.lines(), ""))
	return text.String()
}

// serveMetrics listens on an address, and keeps a worker answering there until stop.
func serveMetrics(address string, b *monitor.Broker, counts *counters, workers *supervisor.Supervisor) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf(`metrics: %w; give an address such as "127.0.0.1:9464"`, err)
	}
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		return nil, err
	}
	answer := metrics.Page.Handle(func(context.Context, struct{}) (string, error) { return page(b.Health(), counts), nil })
	ctx, cancel := context.WithCancel(context.Background())
	var keeper sync.WaitGroup
	keeper.Go(func() {
		defer socket.Close()
		for ctx.Err() == nil {
			if err := runMetricsWorker(ctx, workers, socket, answer); err != nil && ctx.Err() == nil {
				slog.Error("metrics cannot be served", "error", err)
			}
			sleep(ctx, time.Second)
		}
	})
	return func() {
		cancel()
		keeper.Wait()
	}, nil
}

// runMetricsWorker returns when the worker has died, or ctx has ended.
func runMetricsWorker(ctx context.Context, workers *supervisor.Supervisor, socket *os.File, answer rpc.Handler) error {
	line, theirs, err := rpc.NewLine()
	if err != nil {
		return err
	}
	defer line.Close()
	p, err := workers.Start(ctx, supervisor.Spec{Setup: worker.Setup{Kind: worker.Metrics}, Files: []*os.File{socket, theirs}})
	_ = theirs.Close()
	if err != nil {
		return err
	}
	defer p.Stop()
	defer context.AfterFunc(ctx, p.Kill)()
	line.Serve(ctx, 1, answer)
	return nil
}
