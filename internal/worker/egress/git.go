package egress

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/text/gitwire"
	"countersign/internal/text/origin"
	"countersign/internal/worker/effect"
)

// The names by which a grant's methods know git's requests.
const (
	fetch = "FETCH"
	push  = "PUSH"
)

// IsPush reports whether any server could take a request for a push.
func IsPush(method string, u origin.URL, header http.Header) bool {
	query, err := url.QueryUnescape(u.Query)
	if err != nil {
		query = u.Query
	}
	named := strings.ToLower(fmt.Sprint(u.Path, query, header.Values("Content-Type")))
	// guard "git: no spelling hides a push"
	return method != http.MethodGet && method != http.MethodHead && strings.Contains(named, "git-receive-pack")
}

// ReadPush reads a push as far as its pack. size is that of the whole body, or -1.
func ReadPush(method string, u origin.URL, header http.Header, body io.Reader, size int64) (*gitwire.Push, error) {
	refuse := func(why any) error { return effect.Refuse(reasons.InvalidPush, "the push is refused: %v", why) }
	// guard "git: only a push passes for one"
	if method != http.MethodPost || !strings.HasSuffix(u.Path, "/git-receive-pack") || u.Query != "" || !hasType(header, "receive") {
		return nil, refuse("it mentions git-receive-pack, and is not a request that git would send")
	}
	if header.Get("Content-Encoding") != "" {
		return nil, refuse("it is compressed, so its refs cannot be read")
	}
	p, err := gitwire.ReadPush(body)
	if err != nil {
		return nil, refuse(err)
	}
	if p.Updates == nil && size != int64(len("0000")) {
		return nil, refuse("it names no ref, and yet has content")
	}
	return &p, nil
}

// hasType reports whether a request has git's own type of content, which a forge's API does not take.
func hasType(header http.Header, service string) bool {
	return slices.Equal(header.Values("Content-Type"), []string{"application/x-git-" + service + "-pack-request"})
}

// AsksForPack reports whether a request has the type of content with which git fetches.
func AsksForPack(header http.Header) bool { return hasType(header, "upload") }

// isFetch reports whether the request is one by which git reads. A push begins with two of those.
func (r outgoing) isFetch() bool {
	switch {
	case r.push != nil:
		return r.push.Updates == nil
	case r.method == http.MethodGet:
		return strings.HasSuffix(r.Path, "/info/refs") && (r.Query == "service=git-upload-pack" || r.Query == "service=git-receive-pack")
	}
	// guard "git: only a fetch passes for one"
	return r.asksForPack && r.method == http.MethodPost && strings.HasSuffix(r.Path, "/git-upload-pack") && r.Query == ""
}

// attributes returns each way in which a grant can know the request. A push is never a mere POST.
func (r outgoing) attributes() []map[string][]string {
	switch {
	case r.isFetch():
		return []map[string][]string{{"methods": {r.method}}, {"methods": {fetch}}}
	case r.push != nil:
		// guard "git: a push moves only the refs of its grant"
		return []map[string][]string{{"methods": {push}, "refs": r.push.Names()}}
	}
	return []map[string][]string{{"methods": {r.method}}}
}

// what names the request in a refusal.
func (r outgoing) what() string {
	if r.push != nil && r.push.Updates != nil {
		return "this push of " + display.Cut(strings.Join(r.push.Names(), ", "), 200)
	}
	return "this method and URL"
}

func (r outgoing) showPush() (fields []request.Field) {
	if r.push == nil {
		return nil
	}
	for _, u := range r.push.Updates {
		fields = append(fields, request.Field{Label: "Ref", Value: u.String()})
	}
	for _, option := range r.push.Options {
		fields = append(fields, request.Field{Label: "Push option", Value: option})
	}
	return fields
}

// summaryOfPush gives the count first, since a phone may show only the start.
func (r outgoing) summaryOfPush() string {
	repository := strings.TrimSuffix(r.String(), "/git-receive-pack")
	names := strings.ReplaceAll(" "+strings.Join(r.push.Names(), ", "), " :", " DELETE ")
	return "git push of " + display.Count(len(r.push.Updates), "ref") + " to " + repository + ":" + display.Cut(names, 1000)
}
