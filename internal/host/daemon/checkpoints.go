package daemon

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/disk"
	"countersign/internal/host/health"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/worker"
	"countersign/internal/worker/checkpoints"
)

// finalShipTimeout is how long a stopping broker waits to ship its last checkpoint.
const finalShipTimeout = 3 * time.Second

type deliver func(signed []byte, size int64) error

// shipCheckpoints sends checkpoints off the host until stop is called, and once more then.
// Each destination has a goroutine of its own, so one that hangs holds up nothing else.
func shipCheckpoints(c *config.Config, l *ledger.Ledger, workers *supervisor.Supervisor) (stop func(), checks []health.Check, err error) {
	k := c.Checkpoints
	if k == nil {
		return func() {}, nil, nil
	}
	destinations := map[string]deliver{}
	if k.Folder != "" {
		destinations["folder"] = func(signed []byte, size int64) error {
			// The digest keeps another history's checkpoint from replacing this one's. The
			// folder is never created: it would hide a mount that is missing.
			sum := sha256.Sum256(signed)
			return disk.WriteFile(filepath.Join(k.Folder, fmt.Sprintf("%012d-%x.checkpoint", size, sum[:8])), signed, 0o644)
		}
	}
	if k.URL != "" {
		destinations["url"], err = poster(c, workers)
		if err != nil {
			return nil, nil, fmt.Errorf("[checkpoints]: %w", err)
		}
	}
	stopping, finished := make(chan struct{}), make(chan struct{})
	var shippers sync.WaitGroup
	for name, send := range destinations {
		state := &health.Shipping{To: name}
		checks = append(checks, health.Check{Name: "the checkpoints' " + name, Look: state.Look})
		shippers.Go(func() { ship(l, state, send, k.Every, stopping) })
	}
	go func() {
		shippers.Wait()
		close(finished)
	}()
	return func() {
		close(stopping)
		select {
		case <-finished:
		case <-time.After(finalShipTimeout):
			slog.Warn("the last checkpoint was not shipped in time")
		}
	}, checks, nil
}

// ship sends each checkpoint that differs from the last one delivered. A retry takes a new one, which covers the one that failed.
func ship(l *ledger.Ledger, state *health.Shipping, send deliver, every time.Duration, stopping <-chan struct{}) {
	var shipped []byte
	shipNewest := func() error {
		signed, size, err := l.Checkpoint()
		if err != nil || bytes.Equal(signed, shipped) {
			return err
		}
		if err := send(signed, size); err != nil {
			return err
		}
		shipped = signed
		slog.Info("checkpoint shipped", "to", state.To, "records", size)
		return nil
	}
	retry, last := time.Second, false
	for {
		state.Begin()
		err := shipNewest()
		state.End(err)
		pause := every
		if err == nil {
			retry = time.Second
		} else {
			pause, retry = retry, min(2*retry, every)
			slog.Warn("checkpoint not shipped", "to", state.To, "error", err.Error(), "retry_in", pause.String())
		}
		if last {
			return
		}
		select {
		case <-time.After(pause):
		case <-stopping:
			last = true
		}
	}
}

// poster checks the settings, and returns what hands a checkpoint to the worker that posts it.
func poster(c *config.Config, workers *supervisor.Supervisor) (_ deliver, err error) {
	k := c.Checkpoints
	settings := checkpoints.Settings{URL: k.URL}
	if k.Token != "" {
		settings.Token, err = c.Credential(k.Token)
		if err != nil {
			return nil, err
		}
	}
	if k.CAFile != "" {
		settings.RootCAs, err = os.ReadFile(k.CAFile)
		if err != nil {
			return nil, err
		}
	}
	if _, err := checkpoints.Serve(settings); err != nil {
		return nil, fmt.Errorf("%s %w", k.CAFile, err)
	}
	w := workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.Checkpoints, Checkpoints: settings}})
	return func(signed []byte, _ int64) error {
		_, err := checkpoints.Post.Call(context.Background(), w, signed)
		return err
	}, nil
}
