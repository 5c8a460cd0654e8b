package egress

import (
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"countersign/internal/text/redact"
	"countersign/pkg/client"
)

// maxResponse keeps an answer within what the agent's socket carries, even if JSON escapes every byte.
const maxResponse = 1 << 20

// reply is the result of net.connect.
type reply struct {
	URL        string            `json:"url"`
	Status     int               `json:"status"`
	Headers    map[string]string `json:"headers"`
	Body       string            `json:"body"`
	Binary     []byte            `json:"body_base64,omitempty"` // in place of Body, if that is not UTF-8
	Truncated  bool              `json:"truncated,omitempty"`
	Withheld   string            `json:"withheld,omitempty"`   // why there is no body
	Via        []string          `json:"via,omitempty"`        // the requests that followed redirects to here
	Redirect   *client.Answer    `json:"redirect,omitempty"`   // the next request, which is not done
	Unfollowed string            `json:"unfollowed,omitempty"` // why no next request was made
}

// filter keeps what the agent must not see out of a reply.
type filter struct {
	redact.Scrubber
	handles bool // the request carried a handle's value, which package handles scrubs later
}

// guard "secrets: a reply is scrubbed"
func (f *filter) hide(value string) { f.Add(value, "[secret]") }

// read returns at most limit bytes of the body, counted after decompression.
func (f *filter) read(res *http.Response, limit int) reply {
	r := reply{Status: res.StatusCode, Headers: map[string]string{}}
	margin := f.Margin() // above zero only beside a secret
	for name, values := range res.Header {
		// A cookie that is set in reply to a secret is a credential too.
		if margin == 0 || name != "Set-Cookie" {
			r.Headers[f.String(strings.ToLower(name))] = f.String(strings.Join(values, ", "))
		}
	}
	raw, err := io.ReadAll(io.LimitReader(WholeBody(res), int64(limit+margin+1)))
	clean := f.String
	r.Truncated = err != nil || len(raw) > limit+margin
	if r.Truncated {
		clean = f.Cut
	}
	body := clean(string(raw))
	if len(body) > limit {
		body, r.Truncated = body[:limit], true
	}
	if r.Truncated {
		body = wholeRunes(body)
	}
	switch encoding := res.Header.Get("Content-Encoding"); {
	case (margin > 0 || f.handles) && encoding != "" && encoding != "identity" && len(raw) > 0:
		r.Withheld = "the body has an encoding that cannot be scrubbed"
	case f.handles && r.Truncated:
		r.Withheld = "the body was cut short, and could end in part of a handle's value"
	case utf8.ValidString(body):
		r.Body = body
	default:
		r.Binary = []byte(body)
	}
	return r
}

// wholeRunes drops a last character that was cut in two.
func wholeRunes(text string) string {
	for n := range min(utf8.UTFMax, len(text)+1) {
		if whole := text[:len(text)-n]; utf8.ValidString(whole) {
			return whole
		}
	}
	return text
}
