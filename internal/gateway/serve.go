package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// Serve answers on a listener until ctx ends. Without a certificate it speaks plain HTTP, for localhost or a TLS proxy.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, certificate *Certificate) error {
	open := newConnections()
	server := &http.Server{
		ConnContext:       open.add,
		ConnState:         open.changed,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 32, MaxReceiveBufferPerConnection: 128 << 10, WriteByteTimeout: time.Minute},
		Handler:           handler,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       15 * time.Second,
		WriteTimeout:      brokerWithin + 15*time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    16 << 10,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug), // Any stranger can fail a handshake.
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	var err error
	if certificate == nil {
		err = server.Serve(listener)
	} else {
		server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate.current}
		err = server.ServeTLS(listener, "", "")
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Certificate is a pair of PEM files. They are read again now and then, so that a renewal needs no restart.
type Certificate struct {
	certFile, keyFile string

	mu     sync.Mutex
	loaded *tls.Certificate
	readAt time.Time
}

const rereadAfter = time.Minute

// LoadCertificate reads a certificate and its key.
func LoadCertificate(certFile, keyFile string) (*Certificate, error) {
	c := &Certificate{certFile: certFile, keyFile: keyFile}
	return c, c.read()
}

func (c *Certificate) read() error {
	c.readAt = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("%w; --cert takes the whole chain and --key its key, both in PEM and readable by this account", err)
	}
	c.loaded = &pair
	return nil
}

func (c *Certificate) current(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) >= rereadAfter {
		if err := c.read(); err != nil {
			slog.Warn("the earlier certificate stays in use", "error", err)
		}
	}
	return c.loaded, nil
}
