package daemon

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"countersign/internal/monitor"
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

// serveMetrics answers GET /metrics in Prometheus's text format.
func serveMetrics(address string, b *monitor.Broker, counts *counters) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf(`metrics: %w; give an address such as "127.0.0.1:9464"`, err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		h := b.Health()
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
			fmt.Fprintf(w, "# HELP countersign_%s %s\n# TYPE countersign_%[1]s gauge\ncountersign_%[1]s %[3]d\n", gauge.name, gauge.help, gauge.value)
		}
		fmt.Fprint(w, "# HELP countersign_records_total Records that this broker has written since it started.\n# TYPE countersign_records_total counter\n")
		for _, line := range counts.lines() {
			fmt.Fprint(w, line)
		}
	})
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 10 * time.Second}
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.Serve(listener) }() // It ends when stop closes it.
	return func() { _ = server.Close() }, nil
}
