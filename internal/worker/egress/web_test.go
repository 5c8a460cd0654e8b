package egress

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"countersign/internal/host/secret"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const anywhere = `resource = "**"` + "\n"

func TestServerGetsThePathThatWasDecided(t *testing.T) {
	b := newBed(t, `resource = "https://api.example.com/v1/**"`+"\n"+`except = "**/admin/**"`, nil)
	b.want("done", "HTTPS://API.example.com:443/v2/../v1/%78?q=1#f")
	if r := b.requests()[0]; r.RequestURI != "/v1/x?q=1" || r.Host != "api.example.com" {
		t.Errorf("got %s %s", r.Host, r.RequestURI)
	}
	for _, u := range []string{api + "/v1/../v2", api + "/v1/%2e%2e/v2", api + "/v1/%61dmin/x", api + ":8443/v1/x", "http://api.example.com/v1/x"} {
		b.want("no_grant", u)
	}
	b.want("invalid_url", api+"/v1/..%2fv2")
	b.want("invalid_url", api+"@evil.example.com/v1/x")
}

func TestStarInAHostReachesNoOtherOrigin(t *testing.T) {
	const lookalike = "http://api.example.com.evil.example/x.example.com/"
	b := newBed(t, `resource = "http://*.example.com/**"`, nil)
	b.want("done", "http://api.example.com/x")
	b.want("no_grant", lookalike)
	for _, sloppy := range []policy.Pattern{"http://*.example.com**", "http://**.example.com/**", "http://*example/**", "http://*.example.com.*/**"} {
		b.policy.Grants[1].Resources = []policy.Pattern{sloppy}
		if !sloppy.Match(lookalike) {
			t.Errorf("%s proves nothing", sloppy)
		}
		b.want("no_grant", lookalike)
	}
}

func TestMethodsAreGetAndHeadUnlessTheGrantListsThem(t *testing.T) {
	b := newBed(t, anywhere, nil)
	b.want("done", api, "method", "head")
	b.want("no_grant", api, "method", "POST")
	b = newBed(t, anywhere+`methods = ["POST", "TRACE"]`, nil)
	b.want("done", api, "method", "POST", "body", "x")
	b.want("no_grant", api)
	b.want("invalid_method", api, "method", "TRACE")
	b.want("invalid_url", api+"?%5Fmethod=DELETE", "method", "POST")
}

func TestHeadersCannotChangeWhatWasDecided(t *testing.T) {
	b := newBed(t, anywhere, nil)
	for _, line := range []string{
		"host: b.example", "Content-Length: 0", "Transfer_Encoding: chunked", "X-HTTP-Method-Override: DELETE", "X-HTTP-Method: PUT", "X-Method-Override: PUT",
		"Proxy-Authorization: x", "X-Forwarded-Host: b", "X-Original-URL: /admin", "Upgrade: h2c", "Accept-Encoding: br", "A: b\r\nHost: c", "A: b\n", "Host : b", "no colon",
	} {
		b.want("invalid_header", api, "header", line)
	}
	b.want("done", api, "header", "accept:  text/plain ")
	if got := b.requests()[0].Header.Get("Accept"); got != "text/plain" {
		t.Errorf("got %q", got)
	}
}

func TestAddressThatIsNotPublicNeedsAGrantThatNamesIt(t *testing.T) {
	open, names := newBed(t, anywhere, nil), newBed(t, anywhere+`addresses = ["0.0.0.0/0", "::/0"]`, nil)
	for addr := range strings.FieldsSeq(`127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.7.7 100.64.0.1 224.0.0.1 255.255.255.255
		:: ::1 fe80::1 fd00::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1`) {
		open.answers, names.answers = []string{addr}, []string{addr}
		open.want("address_denied", "http://api.example.com")
		names.want("done", "http://api.example.com")
	}
	open.want("address_denied", "http://127.0.0.1:81")
	if open.dialled != nil {
		t.Errorf("dialled %v", open.dialled)
	}
	b := newBed(t, `resource = ["http://10.0.0.1:*/**", "http://[::1]/**", "http://*/**"]`+"\n"+`addresses = ["10.9.0.0/16"]`, nil)
	b.want("done", "http://10.0.0.1:81")
	b.want("done", "http://[::1]")
	b.want("done", "http://10.9.1.1")
	b.want("address_denied", "http://10.0.0.10")
	b.answers = []string{"10.0.0.1"}
	b.want("address_denied", "http://api.example.com")
}

func TestTheAddressThatWasCheckedIsDialledWithNoProxy(t *testing.T) {
	t.Setenv("HTTP_PROXY", "http://127.0.0.1:1")
	b := newBed(t, anywhere, nil)
	b.answers = []string{"10.0.0.1", "::ffff:" + outside}
	b.want("done", "http://api.example.com/x")
	b.answers = []string{"127.0.0.1"}
	b.want("address_denied", "http://api.example.com/x")
	if b.lookups != 2 || !slices.Equal(b.dialled, []string{outside + ":80"}) || b.requests()[0].RequestURI != "/x" {
		t.Errorf("%d lookups, dialled %v", b.lookups, b.dialled)
	}
}

func TestSecretGoesOnlyWhereItIsBoundAndIsScrubbed(t *testing.T) {
	b := newBed(t, anywhere+`addresses = ["127.0.0.1"]`, func(w http.ResponseWriter, r *http.Request) {
		got := r.Header.Get("Authorization")
		w.Header().Set("Echo", got)
		w.Header().Set("Set-Cookie", "session=1")
		for _, c := range got {
			say(w, string(c))
			w.(http.Flusher).Flush()
		}
		say(w, " "+url.QueryEscape(got)+" "+base64.StdEncoding.EncodeToString([]byte(got)))
	})
	for _, u := range []string{"https://b.example.com", api + ":8443", "http://api.example.com"} {
		b.want("secret_not_bound", u, "secret", "key")
	}
	b.want("secret_not_bound", api, "secret", "absent")
	b.want("invalid_header", api, "secret", "key", "header", "authorization: x")
	b.want("invalid_header", api, "secret", "key", "header", "Range: bytes=0-2")
	if b.reads > 0 {
		t.Error("the secret was read for a request that was refused")
	}
	r := b.want("done", api, "secret", "key")
	if got := b.requests()[0].Header.Get("Authorization"); got != "Bearer "+token || strings.Count(r.Body, "[secret]") != 3 || r.Headers["echo"] != "Bearer [secret]" || r.Headers["set-cookie"] != "" {
		t.Errorf("sent %q, got %+v", got, r)
	}
	b.want("address_denied", "http://localhost", "secret", "key")
	b.answers = []string{"127.0.0.1"}
	b.want("done", "http://localhost", "secret", "key")
	b.secret = func(string) (string, error) { return "", secret.ErrNotSet }
	b.want("secret_unavailable", api, "secret", "key")
}

func TestCutReplyNeitherShowsNorConfirmsPartOfTheSecret(t *testing.T) {
	b := newBed(t, anywhere+"max_response = 100", func(w http.ResponseWriter, r *http.Request) {
		// Line breaks, which scrubbing sees through, carry the rest of the text past all that is read.
		pad, _ := strconv.Atoi(r.FormValue("pad"))
		say(w, strings.Repeat("x", 90)+r.FormValue("head")+strings.Repeat("\n", pad)+r.FormValue("tail")+strings.Repeat("y", 5000))
	})
	body := func(head, tail, pad string) string {
		r := b.want("done", api+"?"+url.Values{"head": {head}, "tail": {tail}, "pad": {pad}}.Encode(), "secret", "key")
		if !r.Truncated || len(r.Body) > 100 {
			t.Errorf("got %+v", r)
		}
		return r.Body
	}
	if got := body(token[:8], token[8:], "0"); !strings.HasPrefix(got, strings.Repeat("x", 90)+"[s") {
		t.Errorf("got %q", got)
	}
	if right, wrong := body(token[:8], token[8:], "5000"), body("12345678", "", "5000"); right != wrong {
		t.Errorf("a right guess gives %q, and a wrong one %q", right, wrong)
	}
}

func TestBodiesAreBoundedAfterDecompression(t *testing.T) {
	b := newBed(t, anywhere+"methods = \"*\"\nmax_request = 10\nmax_response = 1001", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/endless":
			w.Header().Set("Content-Encoding", "gzip")
			for z, err := gzip.NewWriter(w), error(nil); err == nil; {
				_, err = z.Write([]byte(strings.Repeat("é", 1<<16)))
			}
		case "/br":
			w.Header().Set("Content-Encoding", "br")
			say(w, "\xff\xfe")
		case "/headers":
			w.Header().Set("Big", strings.Repeat("x", 2*MaxHeaders))
		}
	})
	if r := b.want("done", api+"/endless"); !r.Truncated || r.Body != strings.Repeat("é", 500) {
		t.Errorf("got %d bytes", len(r.Body))
	}
	if plain, keyed := b.want("done", api+"/br"), b.want("done", api+"/br", "secret", "key"); len(plain.Binary) != 2 || keyed.Binary != nil || keyed.Withheld == "" {
		t.Errorf("got %+v and %+v", plain, keyed)
	}
	b.want("no_reply", api+"/headers")
	b.want("done", api, "method", "PUT", "body", "0123456789")
	b.want("over_limit", api+"?x", "method", "PUT", "body", "0123456789")
}

func TestLostRequestIsUnknownOnlyIfItWasSentAndAskedForAChange(t *testing.T) {
	b := newBed(t, anywhere+`methods = "*"`, func(w http.ResponseWriter, r *http.Request) {
		if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
			_, _ = conn.Write([]byte(r.Header.Get("Authorization")))
			_ = conn.Close()
		}
	})
	for _, method := range methods {
		end := "unknown"
		if method == "GET" || method == "HEAD" {
			end = "no_reply"
		}
		b.want(end, api, "method", method)
		b.want(end, api, "method", method, "secret", "key")

		// After a crash there is only the call to go by.
		_, err := b.Observe(t.Context(), b.job(api, "method", strings.ToLower(method)))
		_, failed := errors.AsType[*effect.Refusal](err)
		if failed != (end == "no_reply") || errors.Is(err, effect.ErrNoTrace) == failed {
			t.Errorf("a %s that a crash lost: %v", method, err)
		}
	}
	b.want("unreachable", "https://not-in-the-certificate.example")
	b.Dial = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("refused") }
	b.want("unreachable", api)
}

func TestSilentServerIsLeftAtTheTimeout(t *testing.T) {
	b := newBed(t, anywhere+`timeout = "2s"`, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if end, _ := b.ask("http://api.example.com"); end != "no_reply" {
		t.Errorf("got %s", end)
	}
}

func redirecting(w http.ResponseWriter, r *http.Request) {
	status, _ := strconv.Atoi(r.URL.Path[1:])
	w.Header().Set("Location", strings.ReplaceAll(r.FormValue("to"), "TOKEN", url.QueryEscape(token)))
	w.WriteHeader(status)
	say(w, strings.Repeat("x", 200))
}

func TestNoStatusIsConfirmedAndTheWordsAreTheRequestsOwn(t *testing.T) {
	b := newBed(t, anywhere+`methods = "*"`, redirecting)
	says := func(want, path, method string) {
		t.Helper()
		b.want("done", api+path, "method", method)
		if b.last.Effect != client.Unconfirmed || b.last.Message != want {
			t.Errorf("%s %s is %s: %s", method, path, b.last.Effect, b.last.Message)
		}
	}
	says("the server answered the GET with HTTP 200 OK", "/200", "GET")
	says("the server answered the GET with HTTP 599", "/599", "GET")
	says("the server answered the PUT with HTTP 200 OK, and what it changed was not read back", "/200", "PUT")
	says("the server answered the PUT with HTTP 500 Internal Server Error, and what it changed was not read back", "/500", "PUT")
	const found = "the server answered the GET with HTTP 302 Found; "
	says(found+"the redirect was not followed", "/302?to=file:///x", "GET")
	says(found+"the redirect became request hop, which has its own outcome", "/302?to=/next", "GET")
	b.submit = func(context.Context, action.Args) (client.Answer, error) {
		return client.Answer{ID: "hop", Status: client.Done, Message: "the words of the hop", Result: json.RawMessage(`{"status":200}`)}, nil
	}
	says(found+"the result is that of request hop, which followed the redirect", "/302?to=/next", "GET")
}

func TestRedirectCarriesNothingToAnotherOrigin(t *testing.T) {
	b := newBed(t, anywhere+`methods = "*"`, redirecting)
	for path, want := range map[string]string{
		"/307?to=/next":                      `[{"body":"b","header":"A: b","method":"POST","secret":"key","url":"https://api.example.com/next"}]`,
		"/303?to=next":                       `[{"header":"A: b","secret":"key","url":"https://api.example.com/next"}]`,
		"/302?to=//b.example.com":            `[{"url":"https://b.example.com/"}]`,
		"/302?to=http://api.example.com":     `[{"url":"http://api.example.com/"}]`,
		"/308?to=//b.example.com":            "null",
		"/302?to=file:///x":                  "null",
		"/302?to=//b.example.com/%3Fk=TOKEN": "null",
	} {
		b.hops = nil
		r := b.want("done", api+path, "method", "POST", "body", "b", "header", "A: b", "secret", "key")
		if got, _ := json.Marshal(b.hops); string(got) != want || r.Status/100 != 3 || (r.Redirect == nil) != (want == "null") || (r.Unfollowed == "") == (want == "null") {
			t.Errorf("%s: submitted %s, and got %+v", path, got, r)
		}
	}
}

func TestHandleIsReleasedOnlyToAnOriginThatAnEgressNames(t *testing.T) {
	b := newBed(t, anywhere+`max_response = 100
[[egress]]
to = "https://api.example.com"
release = ["email"]
[[egress]]
to = "https://b.example.com"`, redirecting)
	b.want("done", "https://c.example.com/200")
	b.releases = []string{"email"}
	b.want("not_released", "https://c.example.com/200")
	b.want("not_released", "https://b.example.com/200")
	if r := b.want("done", api+"/302?to=/next"); b.hops != nil || r.Body != "" || r.Withheld == "" {
		t.Errorf("submitted %v, and got %+v", b.hops, r)
	}
	b.policy.Egress[0].To = []policy.Pattern{api + "*"}
	b.want("not_released", api+".example.com/200")
}

func TestSecretIsBoundOnlyToWholeOriginsThatKeepItPrivate(t *testing.T) {
	const boundSecret = "origins = [\"https://a.example\"]\n"
	for keys, says := range map[string]string{
		boundSecret + `ref = "keychain:k"`:    "",
		`origins = ["http://[::1]:8080"]`:     "",
		`origins = ["http://a.example"]`:      "use https",
		`origins = ["https://*.example"]`:     "no star or path",
		`origins = ["https://a.example/x"]`:   "no star or path",
		boundSecret + `ref = "file:/etc/key"`: "never a file",
		boundSecret + `header = "X-Key: v"`:   "name alone",
	} {
		if _, err := policy.Parse("policy.toml", "version = 1\n[secret.s]\n"+keys, nil); (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func TestGrantMistakesAreFoundAtLoad(t *testing.T) {
	const grant = "[[grant]]\nsubject = \"a\"\npurpose = \"p\"\naction = \"net.connect\"\napproval = \"never\"\nid = \"second\"\n"
	for keys, says := range map[string]string{
		`resource = "https://api.example.com**"`: "another origin",
		`resource = "https://api.example.com"`:   "no path",
		anywhere + `addresses = ["10.0.0/8"]`:    "not an address",
	} {
		if _, err := policy.Parse("policy.toml", "version = 1\n[subject.a]\naccount = 1\n"+grant+keys, nil); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", keys, err)
		}
	}
	b := newBed(t, anywhere+"methods = [\"post\"]\n"+grant+anywhere, nil)
	b.want("done", api, "method", "POST")
	b.want("done", api)
}
