package daemon

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/disk"
	"countersign/internal/host/health"
	"countersign/internal/monitor/ledger"
)

// lastCall is how long a stopping broker waits to ship its last checkpoint.
const lastCall = 3 * time.Second

type deliver func(signed []byte, size int64) error

// shipCheckpoints sends checkpoints off the host until stop is called, and once more then.
// Each destination has a goroutine of its own, so one that hangs holds up nothing else.
func shipCheckpoints(c *config.Config, l *ledger.Ledger) (stop func(), checks []health.Check, err error) {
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
		if destinations["url"], err = poster(c); err != nil {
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
	go func() { shippers.Wait(); close(finished) }()
	return func() {
		close(stopping)
		select {
		case <-finished:
		case <-time.After(lastCall):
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

func poster(c *config.Config) (_ deliver, err error) {
	k, trust, token := c.Checkpoints, &tls.Config{MinVersion: tls.VersionTLS12}, ""
	if k.Token != "" {
		if token, err = c.Credential(k.Token); err != nil {
			return nil, err
		}
	}
	if k.CAFile != "" {
		pem, err := os.ReadFile(k.CAFile)
		if err != nil {
			return nil, err
		}
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", k.CAFile)
		}
	}
	client := &http.Client{
		Timeout: 30 * time.Second, Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true},
		// A redirect to a sign-in page would otherwise pass for a delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return func(signed []byte, _ int64) error {
		request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, k.URL, bytes.NewReader(signed))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "text/plain; charset=utf-8")
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := client.Do(request)
		if e, ok := errors.AsType[*url.Error](err); ok {
			return e.Err // Without the URL, whose path may be a secret.
		} else if err != nil {
			return err
		}
		_ = response.Body.Close()
		if response.StatusCode/100 != 2 {
			return fmt.Errorf("the server answered %d", response.StatusCode)
		}
		return nil
	}, nil
}
