package issuers

import (
	"bytes"
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"countersign/internal/text/origin"
)

const (
	maxDocument = 256 << 10
	fetchWithin = 5 * time.Second
	// Keys are fetched again after refreshAfter, and for a token that none of them fits, but at most once in fetchEvery.
	// While the issuer cannot be reached, they serve for keepFor.
	fetchEvery, refreshAfter, keepFor = 5 * time.Second, 10 * time.Minute, time.Hour
)

// ParseKeys reads a JSON Web Key Set. It leaves out the keys that are not for signatures, or of a kind that it does not know.
func ParseKeys(text []byte) (keys []crypto.PublicKey, err error) {
	var set struct{ Keys []json.RawMessage }
	_ = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &set) // Then it has none.
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if err := json.Unmarshal(raw, &key); err == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key.Key)
		}
	}
	if keys == nil {
		return nil, errors.New(`it holds no public key for signatures; it must be a JSON Web Key Set, which starts {"keys": [`)
	}
	return keys, nil
}

// discovery is the keys that one issuer publishes.
type discovery struct {
	client *http.Client
	issuer string

	mu             sync.Mutex
	keys           []crypto.PublicKey
	fetched, tried time.Time
	fault          error         // of the last try
	trying         chan struct{} // is closed when the last try has ended
}

// known returns the keys in hand, without waiting.
func (d *discovery) known() []crypto.PublicKey {
	d.mu.Lock()
	defer d.mu.Unlock()
	age := time.Since(d.fetched)
	if age > refreshAfter {
		d.try()
	}
	if age > keepFor {
		return nil
	}
	return d.keys
}

// fresh returns the keys as they were a moment ago. Strangers' tokens come here, so it waits only briefly for an issuer that has failed.
func (d *discovery) fresh() ([]crypto.PublicKey, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.try()
	if d.fault == nil {
		trying := d.trying
		d.mu.Unlock()
		<-trying
		d.mu.Lock()
	}
	return d.keys, d.fault
}

// try starts a fetch, unless one has just been made. The caller holds the lock.
func (d *discovery) try() {
	// guard "remote: keys are not fetched for each stranger"
	if time.Since(d.tried) < fetchEvery {
		return
	}
	ended := make(chan struct{})
	d.tried, d.trying = time.Now(), ended
	go func() {
		defer close(ended)
		keys, err := d.fetch()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.fault = err
		if err != nil {
			slog.Warn("an issuer's keys cannot be fetched", "issuer", d.issuer, "error", err)
			return
		}
		d.keys, d.fetched = keys, time.Now()
	}()
}

func (d *discovery) fetch() ([]crypto.PublicKey, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchWithin)
	defer cancel()
	text, err := d.get(ctx, strings.TrimSuffix(d.issuer, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return nil, err
	}
	var configuration struct {
		Issuer string
		Keys   string `json:"jwks_uri"`
	}
	_ = json.Unmarshal(text, &configuration) // Then it names no issuer.
	if configuration.Issuer != d.issuer {
		return nil, fmt.Errorf("its configuration is for the issuer %.200q", configuration.Issuer)
	}
	if u, err := origin.Parse(configuration.Keys); err != nil || u.Scheme != "https" && (strings.HasPrefix(d.issuer, "https:") || !u.Loopback()) {
		return nil, errors.New("its jwks_uri is not an https URL")
	}
	text, err = d.get(ctx, configuration.Keys)
	if err != nil {
		return nil, err
	}
	return ParseKeys(text)
}

func (d *discovery) get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	res, err := d.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%.200s answers HTTP %d", url, res.StatusCode)
	}
	return io.ReadAll(io.LimitReader(res.Body, maxDocument))
}
