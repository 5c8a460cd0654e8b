//go:build linux

package agents

import (
	"net/http"
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func observing(people string) string {
	return strings.Replace(people, "[subject.support]\n", "[subject.support]\nobserve_until = 2999-01-01\n", 1)
}

func TestObservedProxyOpensNoPrivateAddress(t *testing.T) {
	t.Parallel()
	s, elsewhere := newSite(t), newSite(t)
	b := newBed(t, observing(testbed.People)+s.grant("read", "/read", "")+s.grant("held", "/held", `methods = ["POST"]; approvers = "oncall"; wait = "1s"`))
	b.Start()
	in := enter(t, b, testbed.Agent)
	in.do("POST", s.URL+"/held", "a").want(403, "needs_approval")
	in.get(s.URL + "/read").want(200)
	in.get(s.URL+"/other").want(403, "address_denied")
	in.get(elsewhere.URL+"/").want(403, "address_denied")
	s.got(t, "GET /read")
	elsewhere.got(t)
}

func TestObservedProxySendsASecretOnlyAsGranted(t *testing.T) {
	testbed.Isolated(t, func() {
		const api = "https://api.example"
		b := newBed(t, observing(testbed.People)+"[secret.api]\norigins = \""+api+"\"\nheader = \"X-Api-Key\"\nenv = \"API_KEY\"\n"+grant("key", "secret.use", "api", "")+
			grant("read", "net.connect", api+"/read", "")+grant("held", "net.connect", api+"/held", `methods = ["POST"]; approvers = "oncall"; wait = "1s"`))
		s := internet(t, b, "api.example")
		s.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})
		b.Start()
		in, key := enter(t, b, testbed.Agent), "X-Api-Key: "+placeholder
		in.do("POST", api+"/held", "a").want(200)
		in.get(api+"/read", key).want(200)
		in.do("POST", api+"/held", "b", key).want(403, "needs_approval")
		s.got(t, "POST /held", "GET /read")
		if claims := b.Records(audit.Claim); claims[0].Detail[audit.Observed] != "needs_approval" || claims[1].Reason != "allowed" {
			t.Fatalf("%+v", claims)
		}
	})
}

func TestObservedProxyReachesAPublicHostThatNoGrantNames(t *testing.T) {
	testbed.Isolated(t, func() {
		b := newBed(t, observing(testbed.People))
		docs := internet(t, b, "docs.example")
		docs.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})
		b.Start()
		enter(t, b, testbed.Agent).do("POST", "https://docs.example/a", "x").want(200)
		enter(t, b, testbed.Agent2).do("POST", "https://docs.example/b", "x").want(403, "no_grant")
		docs.got(t, "POST /a")
	})
}

func TestPageShowsWhoIsObservedAndARemoteLauncherGivesKinds(t *testing.T) {
	t.Parallel()
	refunds := strings.Replace(testbed.OthersRefunds, "currency =", "kind = \"pay\"\ncurrency =", 1)
	h := startHosted(t, observing(otherInRuns(remotePeople))+desks+refunds)
	h.signedInLead().Get("/").WantOK("Subject support is only observed until")

	launcher, token := h.token("--launcher", "desk"), h.token("--subject", "other")
	const run = `{"subject": "other", "purpose": "remediation", "task": "Refund it", "values": {"charge": ["ch_1"], "amount": ["5.00"]}, "allow": `
	for allow, want := range map[string]string{`[]}`: "untrusted_argument", `["send"]}`: "untrusted_argument", `["pay"]}`: "confirmed"} {
		started := h.checked(launcher, "POST /v1/runs", run+allow).want(200)
		h.do(token, submit, strings.Replace(refund("5.00"), "{", `{"key": "`+started.field("id")+`", `, 1), "Countersign-Run: "+started.field("token")).want(200, want)
	}
	h.do(launcher, "POST /v1/runs", run+`["all"]}`).want(400)
	h.wantRefunded(500)
}
