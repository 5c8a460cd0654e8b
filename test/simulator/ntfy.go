package simulator

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Ntfy simulates a server of ntfy that takes messages as JSON, and needs a token.
type Ntfy struct {
	URL string

	http *http.Server

	mu       sync.Mutex
	messages []NtfyMessage
	failures []int
}

// NtfyMessage is what a subscriber gets.
type NtfyMessage struct {
	Topic    string `json:"topic"`
	Title    string `json:"title"`
	Message  string `json:"message"`
	Click    string `json:"click,omitempty"`
	Markdown bool   `json:"markdown,omitempty"`
}

// NewNtfy starts an ntfy simulator on a loopback address; "" picks a free port.
func NewNtfy(addr string) (*Ntfy, error) {
	l, err := listen(addr)
	if err != nil {
		return nil, err
	}
	n := &Ntfy{URL: "http://" + l.Addr().String()}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /{$}", n.publish)
	n.http = &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	go func() { _ = n.http.Serve(l) }() // ends at Close
	return n, nil
}

// Close stops the server.
func (n *Ntfy) Close() { _ = n.http.Close() }

// Fail has the next calls answer with these statuses.
func (n *Ntfy) Fail(statuses ...int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failures = statuses
}

// Messages returns what was published to a topic, or with "" to any.
func (n *Ntfy) Messages(topic string) []NtfyMessage {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.messages), func(m NtfyMessage) bool { return topic != "" && m.Topic != topic })
}

func (n *Ntfy) publish(w http.ResponseWriter, r *http.Request) {
	const maxMessage = 4096 // A longer one would become an attachment.
	var m NtfyMessage
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 2*maxMessage)).Decode(&m)
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case len(n.failures) > 0:
		w.WriteHeader(n.failures[0])
		n.failures = n.failures[1:]
	case r.Header.Get("Authorization") != "Bearer "+NtfyToken:
		w.WriteHeader(http.StatusForbidden)
	case err != nil || m.Topic == "" || len(m.Message) > maxMessage:
		w.WriteHeader(http.StatusBadRequest)
	default:
		n.messages = append(n.messages, m)
		answer(http.StatusOK, m).write(w)
	}
}
