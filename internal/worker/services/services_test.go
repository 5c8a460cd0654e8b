package services

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"countersign/internal/text/service"
)

// emptyReply answers with a body that has no stated length and no bytes, after it has called itself.
type emptyReply func()

func (before emptyReply) RoundTrip(req *http.Request) (*http.Response, error) {
	before()
	return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: io.NopCloser(strings.NewReader("")), Request: req}, nil
}

func TestServiceReplyThatEndsOnceCanceledIsNotAnEmptyOne(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	send := func(reply emptyReply) Answer {
		call := Call{URL: "http://localhost", Request: service.Request{Method: http.MethodGet}}
		e := &exchange{Call: call, client: &http.Client{Transport: reply}, room: maxReply}
		a, err := e.run(ctx)
		if err != nil {
			t.Fatal(err)
		}
		return a
	}
	if a := send(func() {}); a.Unread {
		t.Errorf("an empty reply: got %+v", a)
	}
	if a := send(emptyReply(cancel)); !a.Unread {
		t.Errorf("a canceled reply: got %+v", a)
	}
}
