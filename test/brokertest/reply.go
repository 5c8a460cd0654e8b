package brokertest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"sync"

	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// Reply is what the broker said to one message. Its checks fail the test, and return it for the next.
type Reply struct {
	client.Answer                 // if the reply is a request's state
	Err           *wire.Error     // if the operation was refused or failed
	JSON          json.RawMessage // of either

	t testbed.T
}

func (r *Reply) parse(line []byte) {
	var envelope struct{ Reply, Error json.RawMessage }
	err := json.Unmarshal(line, &envelope)
	switch {
	case err != nil:
		r.JSON, r.Err = line, wire.Errorf(reasons.ReplyLost, "%v", err)
	case envelope.Error != nil:
		r.JSON, r.Err = envelope.Error, &wire.Error{}
		_ = json.Unmarshal(r.JSON, r.Err) // Without a reason, it passes no check.
	default:
		r.JSON = envelope.Reply
		_ = json.Unmarshal(r.JSON, &r.Answer) // Some replies are not answers.
	}
}

// Refusal returns the reason why the request was denied or the operation refused, or "".
func (r Reply) Refusal() string {
	switch {
	case r.Err != nil:
		return r.Err.Reason
	case r.Status == client.Denied:
		return r.Reason
	}
	return ""
}

// WantOK checks that the operation was carried out, whatever its reply.
func (r Reply) WantOK() Reply {
	r.t.Helper()
	if r.Err != nil {
		r.t.Fatalf("want no error, got %s", r.JSON)
	}
	return r
}

// Want checks that the reply is a request with this status.
func (r Reply) Want(status client.Status) Reply {
	r.t.Helper()
	if r.Err != nil || r.Status != status {
		r.t.Fatalf("want a request that is %s, got %s", status, r.JSON)
	}
	return r
}

// WantRefused checks that Refusal is this reason, or one of the others.
func (r Reply) WantRefused(reason string, others ...string) Reply {
	r.t.Helper()
	allowed := append([]string{reason}, others...)
	if !slices.Contains(allowed, r.Refusal()) {
		r.t.Fatalf("want a refusal for %q, got %s", allowed, r.JSON)
	}
	return r
}

// Says checks that the reply's JSON holds each of the texts.
func (r Reply) Says(texts ...string) Reply {
	r.t.Helper()
	for _, text := range texts {
		if !bytes.Contains(r.JSON, []byte(text)) {
			r.t.Fatalf("want %q in %s", text, r.JSON)
		}
	}
	return r
}

// Decode checks that the operation was carried out, and decodes its reply.
func (r Reply) Decode(into any) {
	r.t.Helper()
	r.WantOK()
	if err := json.Unmarshal(r.JSON, into); err != nil {
		r.t.Fatalf("%v: %s", err, r.JSON)
	}
}

// AtOnce sends n messages in parallel. It counts the replies by their Refusal or, if they have none, by their status.
func AtOnce(n int, send func(i int) Reply) map[string]int {
	replies := make([]Reply, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { replies[i] = send(i) })
	}
	all.Wait()
	counts := map[string]int{}
	for _, r := range replies {
		counts[cmp.Or(r.Refusal(), string(r.Status))]++
	}
	return counts
}
