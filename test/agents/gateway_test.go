//go:build linux

package agents

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"

	"countersign/pkg/audit"
	"countersign/test/phone"
	"countersign/test/testbed"
)

// hosted is a broker with a gateway, whose support and other have no account.
type hosted struct {
	*testbed.Bed
	t       *testing.T
	url     string
	gateway *os.Process
	api     *openapi3.T
	used    map[string]bool // the operations of that file which have been called
}

var remotePeople = strings.NewReplacer("account = 61002", "token = true", "account = 61004", "token = true").Replace(testbed.People) + testbed.Leads

func startHosted(t *testing.T, policy string) *hosted { return host(t, newBed(t, policy)) }

func host(t *testing.T, b *testbed.Bed) *hosted {
	b.AddGateway(testbed.Origin)
	b.Start()
	address, process := b.StartGateway("127.0.0.1:0")
	h := &hosted{Bed: b, t: t, url: "http://" + address, gateway: process, used: map[string]bool{}}
	api, err := openapi3.NewLoader().LoadFromData([]byte(h.do("", "GET /v1/openapi.json", "").want(200).body))
	b.Must(err)
	b.Must(api.Validate(t.Context()))
	h.api = api
	return h
}

func (h *hosted) token(flags ...string) string {
	return strings.TrimSpace(h.Run(testbed.Admin, "broker", append([]string{"token", "issue", "--by", "admin"}, flags...)...).Want(0).Stdout)
}

func (h *hosted) do(token, route, body string, headers ...string) reply {
	method, path, _ := strings.Cut(route, " ")
	r, _ := http.NewRequestWithContext(h.t.Context(), method, h.url+path, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json, text/event-stream")
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	res, err := http.DefaultClient.Do(r)
	if err != nil {
		return reply{t: h.t, body: err.Error()}
	}
	defer res.Body.Close()
	text, _ := io.ReadAll(res.Body)
	return reply{h.t, res.StatusCode, res.Header, string(text)}
}

// checked is do for a request that, like its reply, must be as the OpenAPI file describes it.
func (h *hosted) checked(token, route, body string, headers ...string) reply {
	h.t.Helper()
	got := h.do(token, route, body, headers...)
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	router, err := legacy.NewRouter(h.api)
	h.Must(err)
	in := &openapi3filter.RequestValidationInput{Request: r, Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}}
	in.Route, in.PathParams, err = router.FindRoute(r)
	h.Must(err)
	h.Must(openapi3filter.ValidateRequest(h.t.Context(), in))
	h.Must(openapi3filter.ValidateResponse(h.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: in, Status: got.status, Header: got.header, Body: io.NopCloser(strings.NewReader(got.body)),
	}))
	h.used[in.Route.Operation.OperationID] = true
	return got
}

func (r reply) field(name string) string {
	var fields map[string]any
	_ = json.Unmarshal([]byte(r.body), &fields)
	text, _ := fields[name].(string)
	return text
}

const submit = "POST /v1/requests"

func refund(amount string) string {
	return encode(object{"action": "stripe.refund", "args": object{"charge": "ch_1", "amount": amount, "currency": "USD"}})
}

func (h *hosted) wantRefunded(cents int64) {
	h.t.Helper()
	if got := h.Stripe.Refunded("ch_1"); got != cents {
		h.t.Fatalf("%d cents were refunded, want %d", got, cents)
	}
}

func (h *hosted) signedInLead() *phone.Phone {
	lead := phone.New(h.t, h.url, testbed.Origin)
	lead.Enroll(h.Invite("lead")).WantOK()
	lead.SignIn().WantOK()
	return lead
}

const desks = "[launcher.desk]\ntoken = true\nsubjects = \"other\"\npurposes = \"remediation\"\n"

// otherInRuns has other work only in runs.
func otherInRuns(people string) string {
	before, after, _ := strings.Cut(people, "[subject.other]")
	return before + "[subject.other]" + strings.Replace(after, "purpose = \"remediation\"\n", "", 1)
}

func TestRemoteAgentAndLauncherUseEveryRouteAsItIsDescribed(t *testing.T) {
	t.Parallel()
	h := startHosted(t, otherInRuns(remotePeople)+desks+testbed.Refunds+testbed.OthersRefunds)
	token, launcher, inRuns := h.token("--subject", "support"), h.token("--launcher", "desk"), h.token("--subject", "other")

	done := h.checked(token, submit, refund("10.00")).want(200, `"status":"done"`).field("id")
	h.checked(token, submit, refund("10.00")).want(200, `"repeat":true`)
	h.checked(token, submit, `{"action": "fs.read", "args": {"path": "a"}}`).want(200, `"status":"denied"`, "no_grant")
	held := h.checked(token, submit, refund("30.00")).want(200, "pending").field("id")
	h.checked(token, "GET /v1/requests/"+held+"/receipt", "").want(409)
	waiting := later(func() reply { return h.do(token, "GET /v1/requests/"+held+"?wait=60", "") })
	h.Approve(held).Want(0)
	waiting().want(200, `"status":"done"`)
	h.checked(token, "POST /v1/requests/"+h.do(token, submit, refund("31.00")).field("id")+"/cancel", "").want(200, "canceled")
	h.checked(token, "POST /v1/requests/"+done+"/cancel", "").want(409, "not_pending")
	h.checked(token, "GET /v1/requests/"+done, "").want(200, "confirmed")
	h.checked(token, "GET /v1/requests", "").want(200, done, held)
	h.checked(token, "GET /v1/grants", "").want(200, "stripe.refund")
	h.checked(token, "GET /v1/tools", "").want(200, "revision")
	receipt := h.checked(token, "GET /v1/requests/"+done+"/receipt", "").want(200).body
	h.Run(testbed.Stranger, "verify", "receipt", h.WriteFile("receipt.json", receipt, 0o644), "--key", h.Public+"/broker.pub").Want(0)
	h.wantRefunded(4000)

	const task = `{"subject": "other", "purpose": "remediation", "task": "Refund 5.00 USD of ch_1", "lasts": "10m", "only": ["stripe.*"], "per_run": "5.00", "currency": "USD"}`
	run := h.checked(launcher, "POST /v1/runs", task).want(200)
	inside := "Countersign-Run: " + run.field("token")
	h.checked(inRuns, submit, refund("5.00")).want(200, "no_run")
	h.checked(inRuns, submit, refund("5.00"), inside).want(200, `"status":"done"`)
	h.checked(inRuns, "GET /v1/requests/"+done, "", inside).want(404)
	h.checked(token, submit, refund("6.00"), inside).want(200, "invalid_run")
	h.checked(token, "POST /v1/runs", task).want(403, "not_a_launcher")
	h.checked(launcher, "POST /v1/runs", strings.Replace(task, "other", "support", 1)).want(403)
	h.checked(launcher, submit, refund("7.00")).want(403)
	h.checked(launcher, "DELETE /v1/runs/"+run.field("id"), "").want(200)
	h.checked(inRuns, submit, refund("4.00"), inside).want(200, "invalid_run")
	for _, bad := range []string{"", "[]", `{"action": "a", "action": "stripe.refund"}`, `{"subject": "other"}`, `{"args": {"amount": 1.5}}`, `{"args": {"a": "1", "a": "2"}}`, "{} {}"} {
		h.do(token, submit, bad).want(400, "invalid")
	}
	h.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	h.checked(token, submit, refund("8.00")).want(200, "killed")
	h.wantRefunded(4500)

	for _, path := range h.api.Paths.Map() {
		for _, op := range path.Operations() {
			if !h.used[op.OperationID] {
				t.Error("nothing has called ", op.OperationID)
			}
		}
	}
	id, _, _ := strings.Cut(token, ".")
	for _, r := range h.Records(audit.Claim, audit.Hold, audit.RunStart) {
		if r.UID != nil || r.Approval == "" && !strings.HasPrefix(r.Identity, "token cst_") || r.Request == done && r.Identity != "token "+id {
			t.Errorf("the record names %v, %q", r.UID, r.Identity)
		}
	}
	h.Export()
	h.Run(testbed.Admin, "/usr/bin/grep", "-rlaF", token[len(id):], h.State, h.Public+"/shared.db").Want(1)
}

// wantUnheard checks that each token gets 401 on every kind of route, and leaves nothing at Stripe or in the log.
func (h *hosted) wantUnheard(tokens map[string]string) {
	h.t.Helper()
	records, refunded := len(h.Records()), h.Stripe.Refunded("ch_1")
	for name, token := range tokens {
		for _, route := range []string{submit, "POST /mcp", "POST /v1/runs"} {
			r := h.do(token, route, refund("1.23"))
			if r.status != 401 || !strings.Contains(r.header.Get("WWW-Authenticate"), `resource_metadata="`+testbed.Origin+`/.well-known/`) {
				h.t.Errorf("%s, at %s: %d %s", name, route, r.status, r.body)
			}
		}
	}
	h.wantRefunded(refunded)
	if len(h.Records()) != records {
		h.t.Error("they have left records")
	}
}

func TestIssuedTokenEndsWhenItExpiresIsRevokedOrLosesItsHolder(t *testing.T) {
	t.Parallel()
	h := startHosted(t, remotePeople+testbed.Refunds+testbed.OthersRefunds)
	good, revoked, orphan := h.token("--subject", "support"), h.token("--subject", "support"), h.token("--subject", "other")
	brief := h.token("--subject", "support", "--lasts", "5s")
	for _, token := range []string{brief, good, revoked, orphan} {
		h.do(token, "GET /v1/grants", "").want(200)
	}
	h.Run(testbed.Admin, "broker", "token", "revoke", revoked, "--by", "admin").Want(0)
	for _, edit := range [][2]string{{"other]\ntoken = true", "other]\naccount = 61004"}, {"other]\naccount = 61004", "other]\ntoken = true"}} {
		h.Edit(h.Policy, edit[0], edit[1])
		apply(h.Bed)
	}
	h.Eventually("one expires", func() bool { return h.do(brief, "GET /v1/grants", "").status != 200 })
	id, _, _ := strings.Cut(good, ".")
	h.wantUnheard(map[string]string{"none": "", "expired": brief, "revoked": revoked, "orphaned": orphan, "guessed": id + ".AAAA", "a word": "admin"})
	h.do("", "GET /v1/grants?access_token="+good, "").want(401)
	h.do(good, submit, refund("1.00"), "Origin: https://evil.example").want(403)
	h.do(good, submit, refund("2.00"), "Origin: "+testbed.Origin).want(200)
	h.wantRefunded(200)

	if listed := h.Run(testbed.Admin, "broker", "token", "list").Want(0, id).Stdout; strings.Count(listed, "\n") != 1 || strings.Contains(listed, good) {
		t.Error(listed)
	}
	var reasons []string
	for _, r := range h.Records(audit.Token) {
		reasons = append(reasons, r.Reason)
	}
	if !slices.Equal(reasons, strings.Fields("issued issued issued issued revoked removed")) {
		t.Error(reasons)
	}
	h.Run(testbed.Admin, "broker", "token", "issue", "--subject", "nobody", "--by", "admin").Want(1, "token = true")
	h.Run(testbed.Gateway, "broker", "token", "issue", "--subject", "support", "--by", "admin").Want(1, "permission denied")

	h.Stop(syscall.SIGKILL)
	h.do(good, "GET /v1/grants", "").want(502, "broker_down")
	h.Start()
	h.do(good, "GET /v1/grants", "").want(200)
	h.Stop(syscall.SIGTERM)
	h.Run(testbed.Admin, "broker", "restore", "--in-place", "--by", "admin").Want(0)
	h.Start()
	h.wantUnheard(map[string]string{"restored": good})
}

// speakAs is a subverted gateway: it shows a token on a socket, and then sends any message. It prints the last reply.
const speakAs = `import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); lines = s.makefile()
for message in sys.argv[2:]:
    try: s.sendall(message.encode() + b"\n"); last = lines.readline()
    except OSError: last = ""
print(last or "closed")`

func TestGatewayHasNoAuthorityOfItsOwn(t *testing.T) {
	t.Parallel()
	h := startHosted(t, otherInRuns(remotePeople)+desks+testbed.Refunds)
	bearer := func(flags ...string) string { return encode(object{"op": "bearer", "token": h.token(flags...)}) }
	subject, launcher := bearer("--subject", "support"), bearer("--launcher", "desk")
	pay := strings.Replace(refund("1.00"), "{", `{"op": "submit",`, 1)
	speak := func(as testbed.Account, messages ...string) testbed.Result {
		return h.Run(as, "/usr/bin/python3", append([]string{"-c", speakAs, h.Public + "/gateway.sock"}, messages...)...)
	}
	speak(testbed.Gateway, pay).Want(0, "error")
	speak(testbed.Gateway, `{"op": "bearer", "token": "cst_guess.A"}`, pay).Want(0, "closed")
	speak(testbed.Admin, subject, pay).Want(0, "closed")
	speak(testbed.Gateway, subject, `{"op": "grants"}`, pay).Want(0, "closed")
	speak(testbed.Gateway, subject, `{"op": "attach"}`).Want(0, "not_supported")
	for _, op := range []string{"kill", "queue", "health", "settle_all", "approve"} {
		speak(testbed.Gateway, launcher, `{"op": "`+op+`"}`).Want(0, `"denied"`)
	}
	h.Run(testbed.Gateway, "request", "stripe.refund", "--charge", "ch_1", "--amount", "1", "--currency", "USD").Want(4, "unknown_account")
	h.wantRefunded(0)
	speak(testbed.Gateway, subject, pay).Want(0, "confirmed")
	h.wantRefunded(100)
}

func TestRequestAndTheHookWorkThroughAURL(t *testing.T) {
	t.Parallel()
	h := startHosted(t, remotePeople+testbed.Refunds+grant("ls", "host.use", "Bash/ls", `commands = "ls"`))
	file := h.Write("token", "\ufeff"+h.token("--subject", "support")+"\r\n", testbed.Stranger, 0o600)
	remotely := func(args ...string) *exec.Cmd {
		cmd := h.Command(testbed.Stranger, "request", args...)
		cmd.Env = []string{"COUNTERSIGN_URL=" + h.url + "/", "COUNTERSIGN_TOKEN_FILE=" + file}
		return cmd
	}
	hook := func(command string) testbed.Result {
		cmd := remotely("hook", "claude-code")
		cmd.Stdin = strings.NewReader(encode(object{"tool_name": "Bash", "tool_input": object{"command": command}}))
		return h.Finish(cmd)
	}
	hook("ls").Want(0, "allow")
	hook("rm a").Want(2, "no_grant")
	h.Finish(remotely("grants")).Want(0, "subject support")
	h.Finish(remotely("status", "missing")).Want(1, "no request")
	h.Finish(remotely("stripe.refund", "--charge", "ch_1", "--amount", "10", "--currency", "USD")).Want(0, "confirmed")

	// A wait outlasts a restart of the broker, and the token's replacement.
	waiting := later(func() testbed.Result {
		return h.Finish(remotely("stripe.refund", "--charge", "ch_1", "--amount", "30", "--currency", "USD", "--wait", "2m"))
	})
	id := h.NextHeld()
	old, _ := os.ReadFile(file)
	h.CodeFor(id, "oncall")
	h.Must(os.Rename(h.Write("new", h.token("--subject", "support"), testbed.Stranger, 0o600), file))
	time.Sleep(time.Second)
	h.Run(testbed.Admin, "broker", "token", "revoke", string(bytes.Trim(old, "\ufeff\r\n")), "--by", "admin").Want(0)
	h.Stop(syscall.SIGKILL)
	h.Start()
	h.Approve(id).Want(0)
	waiting().Want(0, "confirmed")
	h.Finish(remotely("receipt", id)).Want(0)
	h.wantRefunded(4000)

	for address, want := range map[string]string{"http://0.0.0.0:1": "https", "http://127.0.0.1:1": "nothing was sent"} {
		cmd := remotely("grants")
		cmd.Env = append(cmd.Env, "COUNTERSIGN_URL="+address)
		if r := h.Finish(cmd); r.Exit == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: %s", address, r.Stderr)
		}
	}
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) }))
	defer failing.Close()
	cmd := remotely("stripe.refund", "--charge", "ch_1", "--amount", "1", "--currency", "USD")
	cmd.Env = append(cmd.Env, "COUNTERSIGN_URL="+failing.URL)
	h.Finish(cmd).Want(7, "may have acted")
	h.Must(os.WriteFile(file, old, 0o600))
	hook("ls").Want(2, "token is not accepted")
}

func TestOfficialClientWorksOverTheGateway(t *testing.T) {
	withServers(t, func(b *testbed.Bed, servers string) {
		b.Edit(b.Policy, "account = 61004", "token = true")
		b.AppendTo(b.Policy, mayInstall("all", "")+testbed.OthersRefunds+toOther(grant("all", "tool.call", "all/*", "")))
		h := host(t, b)
		token := "COUNTERSIGN_TOKEN=" + h.token("--subject", "other")
		clients := []*sdk{connect(t, b, "auto", h.url+"/mcp", token), connect(t, b, "auto", "", token, "COUNTERSIGN_URL="+h.url), connect(t, b, "legacy", h.url+"/mcp", token)}
		answer{t, clients[0].version + clients[2].version}.has("2026-07-28", "2025-11-25")
		for i, c := range clients {
			c.do("listTools", nil).has("stripe_refund", "!all__")
			c.call("stripe_refund", fmt.Sprintf(`{"charge": "ch_1", "amount": %d, "currency": "USD"}`, i+1)).worked("confirmed")
		}
		h.wantRefunded(600)
		install(b, "all", official(servers, "everything")...)
		clients[0].awaitChange()
		clients[1].awaitChange()
		for _, c := range clients {
			c.do("listTools", nil).has("all__echo")
			c.call("all__get-tiny-image", "{}").worked(`"type":"image"`)
		}
		h.do("", "GET /.well-known/oauth-protected-resource/mcp", "").want(200, `"resource":"`+testbed.Origin+`/mcp"`)
	})
}
