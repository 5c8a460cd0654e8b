// Package metrics speaks HTTP to whoever connects to the broker's address for Prometheus.
package metrics

import (
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"countersign/internal/worker/rpc"
)

// Page asks the broker for its metrics, in Prometheus's text format.
var Page = rpc.Method[struct{}, string]{Name: "metrics"}

// Serve starts answering GET /metrics on a listening socket, with what the broker says on a line. The broker has nothing to call.
func Serve(socket, toBroker *os.File) ([]rpc.Handler, error) {
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	back, err := rpc.OpenLine(toBroker)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex // The broker makes one page at a time, however many ask.
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		page, err := Page.Call(r.Context(), back, struct{}{})
		mu.Unlock()
		if err != nil {
			http.Error(w, "the broker did not answer", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_, _ = io.WriteString(w, page)
	})
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 10 * time.Second}
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.Serve(listener) }() // It ends with the process.
	return nil, nil
}
