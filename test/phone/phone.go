package phone

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"countersign/internal/request/operator"
	"countersign/internal/request/relay"
	"countersign/pkg/audit"
	"countersign/test/testbed"
)

// Phone is a browser with a passkey. Its methods that return a Response never fail the test, unless they say so.
type Phone struct {
	*Passkey
	T       testbed.T
	URL     string // where the gateway listens
	Origin  string // where the browser believes that it is
	Client  *http.Client
	Cookies []*http.Cookie
}

// New returns a phone with a new passkey, which is not enrolled.
func New(t testbed.T, url, origin string) *Phone {
	return &Phone{Passkey: NewPasskey(), T: t, URL: url, Origin: origin, Client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
}

// Response is what the gateway answered.
type Response struct {
	Status  int // 0 if there was no answer
	Header  http.Header
	Body    string
	Reason  string // of a refusal
	cookies []*http.Cookie
	t       testbed.T
}

// Do sends any request, with the phone's cookies.
func (p *Phone) Do(request *http.Request) Response {
	for _, c := range p.Cookies {
		request.AddCookie(c)
	}
	response, err := p.Client.Do(request)
	if err != nil {
		return Response{Body: err.Error(), t: p.T}
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // One that is cut short passes no check.
	r := Response{Status: response.StatusCode, Header: response.Header, Body: string(body), cookies: response.Cookies(), t: p.T}
	var refusal struct{ Reason string }
	if r.Status != http.StatusOK && json.Unmarshal(body, &refusal) == nil {
		r.Reason = refusal.Reason
	}
	return r
}

// Get fetches a page.
func (p *Phone) Get(path string) Response {
	request, _ := http.NewRequest(http.MethodGet, p.URL+path, nil)
	return p.Do(request)
}

// Post calls an operation, as the page's script does.
func (p *Phone) Post(op string, message any) Response {
	body, _ := json.Marshal(message)
	request, _ := http.NewRequest(http.MethodPost, p.URL+"/api/"+op, bytes.NewReader(body))
	request.Header.Set("Origin", p.Origin)
	return p.Do(request)
}

// WantOK checks the status, and that the body holds each of the texts.
func (r Response) WantOK(texts ...string) Response {
	r.t.Helper()
	if r.Status != http.StatusOK || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(r.Body, text) }) {
		r.t.Fatalf("want status 200 and %q, got %d: %.6000s", texts, r.Status, r.Body)
	}
	return r
}

// WantRefused checks the reason.
func (r Response) WantRefused(reason string) Response {
	r.t.Helper()
	if r.Reason != reason {
		r.t.Fatalf("want a refusal for %s, got %d: %.2000s", reason, r.Status, r.Body)
	}
	return r
}

// Decode checks the status, and decodes the body.
func (r Response) Decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.WantOK().Body), into); err != nil {
		r.t.Fatalf("%v: %s", err, r.Body)
	}
}

// Enroll opens a link, and creates the passkey.
func (p *Phone) Enroll(link string) Response {
	_, secret, _ := strings.Cut(link, "#")
	begun := p.Post("enroll.begin", relay.Message{Link: secret})
	if begun.Status != http.StatusOK {
		return begun
	}
	var c relay.Ceremony
	begun.Decode(&c)
	return p.Post("enroll.finish", map[string]any{"link": secret, "created": p.Create(p.Origin, c.Challenge)})
}

// SignIn starts a session, and keeps its cookie.
func (p *Phone) SignIn() Response {
	p.T.Helper()
	var c relay.Ceremony
	p.Post("signin.begin", relay.Message{}).Decode(&c)
	r := p.Post("signin.finish", relay.Message{Nonce: c.Nonce, Proof: p.Answer(p.Origin, c.Challenge)})
	if r.Status == http.StatusOK {
		p.Cookies = r.cookies
	}
	return r
}

// Approval is the statement that approves requests.
func Approval(ids ...string) relay.Message { return relay.Message{IDs: ids, Verdict: audit.Approves} }

// Sign answers the challenge for a statement, and returns the message for Send. It fails the test if there is no challenge.
func (p *Phone) Sign(statement relay.Message) relay.Message {
	p.T.Helper()
	var c relay.Ceremony
	p.Post("sign.begin", statement).Decode(&c)
	statement.Nonce, statement.Proof = c.Nonce, p.Answer(p.Origin, c.Challenge)
	return statement
}

// Send sends a signed statement.
func (p *Phone) Send(signed relay.Message) Response { return p.Post("sign.finish", signed) }

// Approve signs and sends an approval.
func (p *Phone) Approve(ids ...string) Response {
	p.T.Helper()
	return p.Send(p.Sign(Approval(ids...)))
}

// Deny ends a request.
func (p *Phone) Deny(id, note string) Response {
	return p.Post("deny", operator.Message{ID: id, Note: note})
}
