package egress

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"

	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

// follow submits a redirect as a new request, which the policy judges by itself. It returns that request's reply
// if it is done, and otherwise the redirect with the reason. The message says which.
func follow(ctx context.Context, job effect.Job, r outgoing, f *filter, first reply, location string) (result reply, message string) {
	args, err := redirectArgs(job.Call.Args, r, f, first.Status, location)
	if err != nil {
		first.Unfollowed = err.Error()
		return first, "the redirect was not followed"
	}
	answer, err := job.Submit(ctx, args)
	if err != nil {
		first.Unfollowed = "the next request gave no answer; look for it with 'countersign-request list'"
		return first, "the redirect may have been followed, as another request"
	}
	var last reply
	err = json.Unmarshal(answer.Result, &last)
	if answer.Status != client.Done || err != nil {
		first.Redirect = &answer
		return first, "the redirect became request " + answer.ID + ", which has its own outcome"
	}
	last.Via = append([]string{answer.ID}, last.Via...)
	return last, "the result is that of request " + answer.ID + ", which followed the redirect"
}

// redirectArgs returns the arguments of the next request. Another origin gets only the URL.
func redirectArgs(args action.Args, r outgoing, f *filter, status int, location string) (action.Args, error) {
	// The next request's arguments are stored, and the agent can read its result, which would not be scrubbed of these.
	if f.handles {
		return nil, errors.New("the request carried a handle's value")
	}
	if f.String(location) != location {
		return nil, errors.New("the Location holds the secret")
	}
	base, err := url.Parse(r.String())
	if err == nil {
		base, err = base.Parse(location)
	}
	if err != nil {
		return nil, errors.New("the Location is not a URL")
	}
	to, err := origin.Parse(base.String())
	if err != nil {
		return nil, errors.New("the Location is refused: " + err.Error())
	}
	next := maps.Clone(args)
	next["url"] = action.Values{to.String()}
	if !r.bodiless() && (status == http.StatusSeeOther || r.method == http.MethodPost && status < http.StatusSeeOther) {
		r.method = http.MethodGet
		delete(next, "method")
		delete(next, "body")
	}
	if to.Origin() != r.Origin() {
		if !r.bodiless() {
			return nil, errors.New("only GET and HEAD are followed to another origin")
		}
		delete(next, "header")
		// guard "network: a redirect drops the secret"
		delete(next, "secret")
	}
	return next, nil
}
