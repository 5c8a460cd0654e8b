package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// netSite is a loopback server that echoes each request, or redirects it to its query's to.
type netSite struct {
	*httptest.Server
	mu   sync.Mutex
	seen []string
}

func newNetSite(t *testing.T) *netSite {
	s := &netSite{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		line := strings.Join(strings.Fields(fmt.Sprint(r.Method, " ", r.URL.Path, " ", r.Header.Get("Authorization"), " ", string(body))), " ")
		s.mu.Lock()
		s.seen = append(s.seen, line)
		s.mu.Unlock()
		switch to := r.URL.Query().Get("to"); {
		case r.URL.Path == "/lost":
			panic(http.ErrAbortHandler)
		case r.URL.Path == "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case to != "":
			http.Redirect(w, r, to, http.StatusFound)
		default:
			_, _ = io.WriteString(w, line)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

// got checks what has arrived since it was last called.
func (s *netSite) got(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.seen, want) {
		t.Fatalf("the server got %q, want %q", s.seen, want)
	}
	s.seen = nil
}

const netUnattended = "approval = \"never\"\n"

func netGrant(id, action, resource, more string) string {
	return fmt.Sprintf("[[grant]]\nid = %q\nsubject = \"support\"\npurpose = \"remediation\"\naction = %q\nresource = %q\n%s\n", id, action, resource, more)
}

func TestEachRedirectIsDecidedAndLoggedAfresh(t *testing.T) {
	t.Parallel()
	first, second := newNetSite(t), newNetSite(t)
	b := testbed.Start(t, testbed.People+netGrant("first", "net.connect", first.URL+"/**", netUnattended)+
		netGrant("open", "net.connect", second.URL+"/open", netUnattended)+netGrant("held", "net.connect", second.URL+"/held", `approvers = ["oncall"]`))
	via := func(path string) testbed.Result {
		r := b.Request("net.connect", "--url", first.URL+"/?to="+second.URL+path, "--header", "Authorization: own")
		first.got(t, "GET / own")
		return r
	}
	via("/open").Want(0, `"status":200`, `"via":[`)
	second.got(t, "GET /open")
	via("/closed").Want(0, `"status":302`, `"reason":"no_grant"`)
	var held struct{ Redirect client.Answer }
	b.Must(json.Unmarshal(via("/held").Want(0, `"status":302`, `"status":"pending"`).Result, &held))
	second.got(t)
	b.Approve(held.Redirect.ID).Want(0)
	second.got(t, "GET /held")
	if claims, denials := len(b.Records(audit.Claim)), len(b.Records(audit.Deny)); claims != 5 || denials != 1 {
		t.Errorf("%d claims and %d denials", claims, denials)
	}
	b.Request("net.connect", "--url", first.URL+"/loop").Want(0, "too_deep")
	first.got(t, slices.Repeat([]string{"GET /loop"}, 6)...)
}

func TestLostHTTPReplyIsUnknownAndNeverSentAgain(t *testing.T) {
	t.Parallel()
	site := newNetSite(t)
	b := testbed.Start(t, testbed.People+netGrant("site", "net.connect", site.URL+"/*", netUnattended+`methods = ["POST"]`))
	for range 2 {
		b.Request("net.connect", "--url", site.URL+"/lost", "--method", "POST", "--body", "once", "--key", "k").Want(7)
	}
	b.Request("net.connect", "--url", site.URL+"/kept", "--method", "POST").Want(0)
	site.got(t, "POST /lost once", "POST /kept")
}

func TestInARunTheWholeURLMustTraceAndAHandleNeedsAnEgress(t *testing.T) {
	t.Parallel()
	site, other := newNetSite(t), newNetSite(t)
	const posts = netUnattended + "methods = [\"GET\", \"POST\"]\nbounded = [\"body\"]"
	b := testbed.New(t, strings.Replace(testbed.People, "purpose = \"remediation\"\n", "", 1)+
		netGrant("site", "net.connect", site.URL+"/*", posts)+netGrant("other", "net.connect", other.URL+"/*", posts)+netGrant("orders", "record.read", "order/*", "")+
		fmt.Sprintf("[records.order]\nsource = \"orders.csv\"\nkey = \"id\"\nsensitive = [\"email\"]\n[[egress]]\nto = %q\nrelease = [\"email\"]\n", site.URL))
	b.Write(strings.TrimPrefix(strings.TrimSuffix(b.Policy, "policy.toml"), b.Dir)+"orders.csv", "id,email\n1001,buyer@customers.example\n", testbed.Broker, 0o600)
	b.Start()
	run := b.Run(testbed.Admin, "broker", "run", "start", "--subject", "support", "--purpose", "remediation",
		"--task", "Report order 1001 to "+site.URL+"/report and "+other.URL+"/report today").Want(0)
	ask := func(args ...string) testbed.Result {
		cmd := b.Command(testbed.Agent, "request", append(args, "--json")...)
		cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+strings.TrimSpace(run.Stdout))
		return b.Finish(cmd)
	}
	ask("net.connect", "--url", site.URL+"/report?leak=1").Want(4, "untrusted_argument")
	ask("net.connect", "--url", site.URL+"/elsewhere").Want(4, "untrusted_argument")
	ask("net.connect", "--url", other.URL+"/report").Want(0)
	var order struct{ Fields struct{ Email string } }
	b.Must(json.Unmarshal(ask("record.read", "--resource", "order/1001").Want(0).Result, &order))
	ask("net.connect", "--url", other.URL+"/report", "--method", "POST", "--body", order.Fields.Email).Want(4, "not_released")
	ask("net.connect", "--url", site.URL+"/report", "--method", "POST", "--body", order.Fields.Email).Want(0, "POST /report hdl_")
	site.got(t, "POST /report buyer@customers.example")
	other.got(t, "GET /report")
}
