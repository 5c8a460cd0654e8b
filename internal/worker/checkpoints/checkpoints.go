// Package checkpoints posts signed checkpoints to the URL that the config names.
package checkpoints

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"countersign/internal/worker/rpc"
)

// Settings says where checkpoints go.
type Settings struct {
	URL, Token string
	RootCAs    []byte // PEM; if set, trusted in place of the system's roots
}

// Post delivers one signed checkpoint.
var Post = rpc.Method[[]byte, struct{}]{Name: "post checkpoint"}

// ErrNoRoots is for RootCAs that hold no certificate.
var ErrNoRoots = errors.New("holds no PEM certificate")

// Serve returns the handler of Post. It contacts nobody.
func Serve(s Settings) ([]rpc.Handler, error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.RootCAs != nil {
		trust.RootCAs = x509.NewCertPool()
		if !trust.RootCAs.AppendCertsFromPEM(s.RootCAs) {
			return nil, ErrNoRoots
		}
	}
	client := &http.Client{
		Timeout: 30 * time.Second, Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true},
		// A redirect to a sign-in page would otherwise pass for a delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return []rpc.Handler{Post.Handle(func(ctx context.Context, signed []byte) (struct{}, error) {
		return struct{}{}, post(ctx, client, s, signed)
	})}, nil
}

func post(ctx context.Context, client *http.Client, s Settings, signed []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, bytes.NewReader(signed))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "text/plain; charset=utf-8")
	if s.Token != "" {
		request.Header.Set("Authorization", "Bearer "+s.Token)
	}
	response, err := client.Do(request)
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err // Without the URL, whose path may be a secret.
	}
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the server answered %d", response.StatusCode)
	}
	return nil
}
