//go:build linux

package agents

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

const workload = "system:serviceaccount:shop:agent"

// issuer is an OpenID provider.
type issuer struct {
	*site
	key atomic.Pointer[jose.JSONWebKey]
}

func newIssuer(t *testing.T) *issuer {
	i := &issuer{site: newSite(t)}
	key, _ := rsa.GenerateKey(rand.Reader, 2048)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: "first", Algorithm: "RS256"})
	i.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, encode(object{"issuer": i.URL, "jwks_uri": i.URL + "/keys"}))
	})
	i.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, i.keys()) })
	return i
}

func (i *issuer) keys() string { return encode(object{"keys": []any{i.key.Load().Public()}}) }

func (i *issuer) rotate() {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: "second", Algorithm: "ES256"})
}

func (i *issuer) claims(changes object) []byte {
	claims := object{"iss": i.URL, "aud": []string{"countersign"}, "sub": workload, "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	return []byte(encode(claims))
}

func sign(key jose.SigningKey, claims []byte) string {
	signer, _ := jose.NewSigner(key, nil)
	signed, _ := signer.Sign(claims)
	token, _ := signed.CompactSerialize()
	return token
}

func (i *issuer) token(changes object) string {
	key := i.key.Load()
	return sign(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, i.claims(changes))
}

func (i *issuer) pins(subject, more string) string {
	return fmt.Sprintf(`oidc = { issuer = %q, audience = "countersign", subject = %q%s }`, i.URL, subject, more)
}

func TestWorkloadIsKnownOnlyByAGoodTokenOfItsIssuer(t *testing.T) {
	t.Parallel()
	i, another, unnamed := newIssuer(t), newIssuer(t), newIssuer(t)
	h := startHosted(t, strings.NewReplacer("account = 61002", i.pins(workload, ""), "account = 61004", another.pins("repo:shop/cart", "")).Replace(testbed.People)+testbed.Refunds)
	h.do(i.token(nil), submit, refund("1.00")).want(200, "confirmed")
	if r := h.Records(audit.Claim)[0]; r.Identity != "oidc "+i.URL+" "+workload || r.Subject != "support" || r.UID != nil {
		t.Fatalf("%+v", r)
	}

	part := base64.RawURLEncoding.EncodeToString
	good := strings.Split(i.token(nil), ".")
	h.wantUnheard(map[string]string{
		"another audience":           i.token(object{"aud": "api"}),
		"no audience":                i.token(object{"aud": nil}),
		"expired":                    i.token(object{"exp": time.Now().Unix() - 1}),
		"never expiring":             i.token(object{"exp": nil}),
		"not yet valid":              i.token(object{"nbf": time.Now().Add(3 * time.Minute).Unix()}),
		"another subject":            i.token(object{"sub": workload + "2"}),
		"unsigned":                   part([]byte(`{"alg":"none"}`)) + "." + good[1] + ".",
		"edited":                     good[0] + "." + part(i.claims(object{"more": 1})) + "." + good[2],
		"signed with the public key": sign(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(i.keys())}, i.claims(nil)),
		"another's issuer":           another.token(nil),
		"another's key":              another.token(object{"iss": i.URL}),
		"an unknown issuer":          unnamed.token(nil),
	})
	unnamed.got(t)
	i.take()
	for range 50 {
		h.do(unnamed.token(object{"iss": i.URL}), "GET /v1/grants", "").want(401)
	}
	if n := len(i.take()); n > 20 {
		t.Errorf("strangers had the issuer asked %d times", n)
	}

	old := i.token(nil)
	i.rotate()
	h.Eventually("the new key works", func() bool { return h.do(i.token(nil), "GET /v1/grants", "").status == 200 })
	h.wantUnheard(map[string]string{"a withdrawn key": old})
	i.Close()
	h.do(i.token(nil), submit, refund("2.00")).want(200, "confirmed")
	h.do("", "GET /.well-known/oauth-protected-resource/mcp", "").want(200, "authorization_servers", i.URL)
	h.Export()
}

func TestIssuerThatCannotBeReachedIsAFaultAndNoRefusal(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	i.Close()
	h := startHosted(t, strings.Replace(testbed.People, "account = 61002", i.pins(workload, ""), 1)+testbed.Refunds)
	h.do(i.token(nil), submit, refund("1.00")).want(503, "cannot be read just now")
	h.wantRefunded(0)
}

func TestKeysCanComeFromAFileThatNoAgentCanChange(t *testing.T) {
	t.Parallel()
	i := newIssuer(t)
	b := newBed(t, strings.Replace(testbed.People, "account = 61002", i.pins(workload, `, keys = "keys.json"`), 1)+testbed.Refunds)
	file := b.WriteFile("etc/keys.json", "{}", 0o644)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "JSON Web Key Set")
	b.WriteFile("etc/keys.json", "\ufeff"+i.keys()+"\r\n", 0o644)
	b.Must(os.Chown(file, int(testbed.Agent2), 0))
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "could change", "keys.json")
	b.Must(os.Chown(file, 0, 0))
	b.Write("ws/keys.json", i.keys(), testbed.Admin, 0o644)
	inReach := strings.Replace(remotePeople, "token = true", i.pins(workload, `, keys = "`+b.Dir+`/ws/keys.json"`), 1) + fmt.Sprintf("[workspace.main]\nroot = %q\n", b.Dir+"/ws")
	b.Run(testbed.Admin, "broker", "policy", "check", b.WriteFile("etc/other.toml", inReach, 0o644)).Want(1, "overlaps", "keys.json")
	h := host(t, b)

	old := i.token(nil)
	h.do(old, submit, refund("1.00")).want(200, "confirmed")
	i.rotate()
	b.WriteFile("etc/keys.json", i.keys(), 0o644)
	h.do(i.token(nil), submit, refund("2.00")).want(200, "confirmed")
	h.wantUnheard(map[string]string{"a withdrawn key": old})
	i.got(t)
}

func TestWhomARunIsForIsVerified(t *testing.T) {
	t.Parallel()
	cluster, staff := newIssuer(t), newIssuer(t)
	launchers := fmt.Sprintf("[launcher.desk]\n%s\nsubjects = \"other\"\npurposes = \"remediation\"\nusers = { provider = \"staff\", issuer = %q, audience = \"desk\" }\n", cluster.pins("desk", ""), staff.URL) +
		"[launcher.local]\naccount = 61007\nsubjects = \"other\"\npurposes = \"remediation\"\n"
	h := startHosted(t, otherInRuns(remotePeople)+launchers+testbed.OthersRefunds+"for_provider = \"staff\"\nfor_id = \"U1\"\n")
	agent := h.token("--subject", "other")
	start := func(more object) reply {
		run := object{"subject": "other", "purpose": "remediation", "task": "Refund 5.00 USD of ch_1"}
		maps.Copy(run, more)
		return h.checked(cluster.token(object{"sub": "desk"}), "POST /v1/runs", encode(run))
	}
	user := func(id string) string { return staff.token(object{"aud": "desk", "sub": id}) }

	start(object{"for": object{"provider": "staff", "id": "U1"}}).want(400, "only by their tokens")
	h.Run(testbed.Launcher, "broker", "run", "start", "--subject", "other", "--purpose", "remediation", "--task", "a", "--for-provider", "staff", "--for-id", "U1").Want(2, "only by their tokens")
	for _, bad := range []string{"a.b.c", staff.token(object{"sub": "U1"}), staff.token(object{"aud": "desk", "sub": "U1", "exp": 1}), cluster.token(object{"aud": "desk", "sub": "U1"})} {
		start(object{"for_token": bad}).want(401, "user's token")
	}
	h.do(agent, submit, refund("5.00"), "Countersign-Run: "+start(object{"for_token": user("U2")}).want(200).field("token")).want(200, "no_grant")
	h.wantRefunded(0)
	h.do(agent, submit, refund("5.00"), "Countersign-Run: "+start(object{"for_token": user("U1")}).want(200, `"id":"U1"`).field("token")).want(200, "confirmed")
	starts := h.Records(audit.RunStart)
	if len(starts) != 2 || slices.ContainsFunc(starts, func(r audit.Record) bool {
		return r.Detail["for_verified_by"] != staff.URL || r.Identity != "oidc "+cluster.URL+" desk"
	}) {
		t.Fatalf("%+v", starts)
	}
}
