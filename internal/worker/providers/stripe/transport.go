package stripe

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	timeout  = 40 * time.Second // for one exchange, from dialing to the reply's last byte
	maxReply = 8 << 20          // a full page of 100 objects is under 1 MiB
)

// transport undoes the defaults of Go and the SDK that are unsafe around money.
// Its http.Transports name no proxy, so the environment cannot set one.
type transport struct{ reads, writes *http.Transport }

func newHTTPClient() *http.Client {
	var http1 http.Protocols
	http1.SetHTTP1(true)
	return &http.Client{Timeout: timeout, Transport: transport{
		reads: &http.Transport{Protocols: &http1, MaxResponseHeaderBytes: 64 << 10, MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second},
		// Go silently resends a request that has an idempotency key when a reused
		// connection drops. Only the broker may decide to send again.
		writes: &http.Transport{Protocols: &http1, MaxResponseHeaderBytes: 64 << 10, DisableKeepAlives: true},
	}}
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("X-Stripe-Client-User-Agent") // holds the output of uname -a, with the host's name
	next := t.writes
	if req.Method == http.MethodGet {
		next = t.reads
	}
	res, err := next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(res.Body, maxReply+1))
	_ = res.Body.Close()
	switch {
	case err != nil:
		return nil, err
	case len(body) > maxReply:
		return nil, fmt.Errorf("the reply is over %d MiB", maxReply>>20)
	case res.StatusCode/100 == 3:
		return nil, fmt.Errorf("the reply is a redirect (HTTP %d), which is never followed", res.StatusCode)
	}
	res.Body = io.NopCloser(bytes.NewReader(body))
	return res, nil
}
