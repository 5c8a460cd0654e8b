//go:build linux

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"countersign/internal/request/relay"
	"countersign/pkg/audit"
	"countersign/test/phone"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

var leadsPolicy = testbed.People + testbed.Leads + testbed.LeadsRefunds

// phoneAt returns a phone that reaches a gateway which it starts.
func phoneAt(b *testbed.Bed) (*phone.Phone, *os.Process) {
	address, process := b.StartGateway("127.0.0.1:0")
	return phone.New(b.T, "http://"+address, testbed.Origin), process
}

func signedInAsLead(b *testbed.Bed) (*phone.Phone, *os.Process) {
	b.T.Helper()
	lead, process := phoneAt(b)
	lead.Enroll(b.Invite("lead")).WantOK()
	lead.SignIn().WantOK()
	return lead, process
}

func TestAPasskeyIsEnrolledUsedAuditedAndRevokedWithNoTwilio(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "version = 1\nsubject.support = { account = 61002, purpose = 'remediation' }\n"+testbed.Leads+testbed.LeadsRefunds)
	b.Write("etc/broker.toml", fmt.Sprintf("state_dir = %q\npublic_dir = %q\n[stripe]\nkey = 'file:stripe-key'\nbase_url = %q\n", b.State, b.Public, b.Stripe.URL), testbed.Admin, 0o644)
	b.AddGateway(testbed.Origin)
	b.Start()
	approver := func(as testbed.Account, args ...string) testbed.Result {
		return b.Run(as, "broker", append([]string{"approver"}, args...)...)
	}
	b.Run(testbed.Admin, "broker", "health").Want(0, "no passkey yet")
	approver(testbed.Admin, "enroll", "lead", "--by", "admin").Want(0, testbed.Origin+"/enroll#", "█")
	approver(testbed.Admin, "enroll", "nobody", "--by", "admin").Want(2, "has no approver")
	for _, as := range []testbed.Account{testbed.Agent, testbed.Gateway} {
		if r := approver(as, "enroll", "lead", "--by", "admin"); r.Exit == 0 {
			t.Fatalf("account %d made a link: %s", as, r.Stdout)
		}
		b.Run(as, "/usr/bin/cat", "etc/stripe-key", "state/ledger.db").Want(1, "stripe-key: Permission denied", "ledger.db: Permission denied")
	}
	lead, _ := signedInAsLead(b)
	id := b.Refund("ch_1", "30").Want(5).ID
	lead.Approve(id).WantOK(`"status":"done"`)
	if b.Stripe.Refunded("") != 3000 {
		t.Fatalf("Stripe has refunded %d", b.Stripe.Refunded(""))
	}

	name := audit.KeyName(lead.Public())
	approver(testbed.Admin, "list").Want(0, "lead: passkey", name, "last used")
	known := b.Write("approvers.txt", approver(testbed.Admin, "export").Want(0).Stdout, testbed.Admin, 0o644)
	others := b.Write("others.txt", "lead passkey "+base64.StdEncoding.EncodeToString(phone.NewPasskey().Public()), testbed.Admin, 0o644)
	receipt := b.Write("receipt.json", b.Run(testbed.Agent, "request", "receipt", id).Want(0).Stdout, testbed.Admin, 0o644)
	approver(testbed.Admin, "revoke", "lead", name, "--by", "admin").Want(0)
	lead.SignIn().WantRefused("no_passkey")
	log, key := b.Export(), filepath.Join(b.Public, "broker.pub")
	b.Stop(syscall.SIGTERM)
	for kind, file := range map[string]string{"log": log, "receipt": receipt} {
		b.Run(testbed.Stranger, "verify", kind, file, "--key", key).Want(0, "passkey", "--approvers")
		b.Run(testbed.Stranger, "verify", kind, file, "--key", key, "--approvers", known).Want(0)
		b.Run(testbed.Stranger, "verify", kind, file, "--key", key, "--approvers", others).Want(1, "not one of the keys given for lead")
	}
}

func TestAnAssertionIsSpentOnceAcrossAFleet(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, leadsPolicy)
	b.AddGateway(testbed.Origin)
	hosts, _ := fleetOf(b, 2)
	for _, h := range hosts {
		h.Start()
	}
	here, _ := signedInAsLead(hosts[0])
	there, _ := phoneAt(hosts[1])
	there.Passkey, there.Cookies = here.Passkey, here.Cookies
	race := func(op string, m relay.Message) (accepted int64) {
		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				if []*phone.Phone{here, there}[i%2].Post(op, m).Status == http.StatusOK {
					atomic.AddInt64(&accepted, 1)
				}
			})
		}
		all.Wait()
		return accepted
	}
	var c relay.Ceremony
	here.Post("signin.begin", relay.Message{}).Decode(&c)
	signIns := race("signin.finish", relay.Message{Nonce: c.Nonce, Proof: here.Answer(testbed.Origin, c.Challenge)})
	id := b.Refund("ch_1", "30").Want(5).ID
	approvals := race("sign.finish", there.Sign(phone.Approval(id)))
	b.Request("wait", id).Want(0)
	if signIns != 1 || approvals != 1 || b.Stripe.Refunded("") != 3000 {
		t.Errorf("%d sign-ins and %d approvals were accepted, and Stripe has refunded %d", signIns, approvals, b.Stripe.Refunded(""))
	}
	b.Export()
}

func TestKillingTheGatewayAndTheBrokerMidApprovalPaysOnce(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, leadsPolicy)
	b.AddGateway(testbed.Origin)
	b.Start()
	lead, gateway := signedInAsLead(b)
	id := b.Refund("ch_1", "30").Want(5).ID
	signed := lead.Sign(phone.Approval(id))
	held := b.Stripe.Arm(simulator.Fault{Kind: simulator.HoldAfter, Method: "POST", Path: "/v1/refunds"})
	go lead.Send(signed)
	b.AwaitFault(held)
	b.Must(gateway.Kill())
	b.Stop(syscall.SIGKILL)
	held.Release()

	b.Start()
	again, _ := phoneAt(b)
	again.Cookies = lead.Cookies
	again.Send(signed).WantRefused("not_pending")
	b.Eventually("it is read back", func() bool { return b.Request("status", id).Exit == 0 })
	if b.Stripe.Refunded("") != 3000 {
		t.Errorf("Stripe has refunded %d", b.Stripe.Refunded(""))
	}
	b.Export()
}

func TestDoctorExaminesTheGatewayAndSlack(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func() {
		b := testbed.New(t, leadsPolicy)
		b.AddGateway("https://localhost:8443")
		b.AddSlack()
		b.Start()
		_, r := examine(b)
		r.Want(0, "no gateway answers", "bot_token is accepted")

		b.Run(testbed.Admin, "/usr/bin/openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
			"-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost", "-keyout", "key.pem", "-out", "cert.pem").Want(0)
		b.Run(testbed.Gateway, "gateway", "--listen", "127.0.0.1:8443", "--cert", "cert.pem", "--key", "key.pem").Want(1, "readable by this account")
		b.Must(os.Chown(filepath.Join(b.Dir, "key.pem"), int(testbed.Gateway), -1))
		b.StartGateway("127.0.0.1:8443", "--cert", "cert.pem", "--key", "key.pem")
		_, r = examine(b, "gateway")
		r.Want(1, "is not trusted here")
		doctorTrusting(b, "cert.pem").Want(0, "it answers at https://localhost:8443")

		b.Edit(b.Config, simulator.SlackTeam, "T0OTHER")
		b.Edit(b.Config, "account = 61008", "account = 'no-such-account'")
		examine(b, "slack", "gateway")
	})
}

func doctorTrusting(b *testbed.Bed, roots string) testbed.Result {
	cmd := b.Command(testbed.Admin, "broker", "doctor")
	cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+roots)
	return b.Finish(cmd)
}

func TestSlacksSimulatorIsRefusedBesideALiveKey(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "version = 1\n")
	b.Write("etc/broker.toml", fmt.Sprintf("state_dir = %q\npublic_dir = %q\n[stripe]\nkey = 'file:stripe-key'\n", b.State, b.Public), testbed.Admin, 0o644)
	b.AddSlack()
	b.Write("etc/stripe-key", "sk_live_dummy", testbed.Broker, 0o600)
	b.Run(testbed.Broker, "/usr/bin/timeout", "5", filepath.Join(testbed.Bin, "broker"), "--config", b.Config, "serve").Want(1, "[slack]: base_url is refused")
	b.Write("etc/stripe-key", simulator.StripeKey, testbed.Broker, 0o600)
	b.Start()
}

// Pebble is Let's Encrypt's own test authority. It checks the name as the real one does.
func TestTheDocumentedCaddyfileGetsACertificateAndServesThePage(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"/usr/bin/caddy", "/usr/bin/pebble"} {
		if _, err := os.Stat(program); err != nil {
			t.Skip(err)
		}
	}
	testbed.Isolated(t, func() {
		const origin = "https://countersign.example.com"
		page, err := os.ReadFile("../../docs/reference/gateway.md")
		b := testbed.New(t, leadsPolicy)
		b.Must(err)
		b.NameLoopback("countersign.example.com")
		b.AddGateway(origin)
		b.Start()
		b.StartGateway("127.0.0.1:8470")

		b.Run(testbed.Admin, "/usr/bin/openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
			"-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost", "-keyout", "acme.key", "-out", "acme.pem").Want(0)
		b.WriteFile("pebble.json", `{"pebble": {"listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000",
			"certificate": "acme.pem", "privateKey": "acme.key", "httpPort": 80, "tlsPort": 443}}`, 0o644)
		pebble := b.Command(testbed.Admin, "/usr/bin/pebble", "-config", "pebble.json")
		pebble.Env = []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"}
		b.Background(pebble)
		var root phone.Response
		b.Eventually("the authority answers", func() bool {
			root = trusting(b, "https://localhost:15000", "acme.pem").Get("/roots/0")
			return root.Status == http.StatusOK
		})
		b.WriteFile("root.pem", root.Body, 0o644)

		documented := regexp.MustCompile("(?s)```caddyfile\n(.*?)```").FindSubmatch(page)[1]
		b.WriteFile("Caddyfile", "{\nacme_ca https://localhost:14000/dir\nacme_ca_root acme.pem\n}\n"+string(documented), 0o644)
		caddy := b.Command(testbed.Admin, "/usr/bin/caddy", "run", "--config", "Caddyfile")
		caddy.Env = []string{"HOME=" + b.Mkdir("caddy", testbed.Admin, 0o700)}
		b.Background(caddy)

		lead := trusting(b, origin, "root.pem")
		b.Eventually("the name has a certificate", func() bool { return lead.Get("/healthz").Status == http.StatusOK })
		doctorTrusting(b, "root.pem").Want(0, "it answers at "+origin)
		lead.Enroll(b.Invite("lead")).WantOK()
		lead.SignIn().WantOK()
		lead.Approve(b.Refund("ch_1", "30").Want(5).ID).WantOK()
		if b.Stripe.Refunded("") != 3000 {
			t.Errorf("Stripe has refunded %d", b.Stripe.Refunded(""))
		}
	})
}

// trusting returns a phone that trusts only the certificates in a file.
func trusting(b *testbed.Bed, origin, file string) *phone.Phone {
	certificates, err := os.ReadFile(filepath.Join(b.Dir, file))
	b.Must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificates)
	p := phone.New(b.T, origin, origin)
	p.Client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	return p
}
