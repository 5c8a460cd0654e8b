package testbed

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"countersign/test/simulator"
)

// T is the part of testing.T that a Bed needs.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
}

// Account is a uid, which needs no passwd entry. Its group has the same number.
type Account uint32

// The accounts of a Bed.
const (
	Admin     Account = 0
	Broker    Account = 61001
	Agent     Account = 61002
	Operator  Account = 61003
	Agent2    Account = 61004
	Operator2 Account = 61005
	Stranger  Account = 61006
	Launcher  Account = 61007
)

// The phones of the approvers in People.
const (
	Phone  = "+15555550100"
	Phone2 = "+15555550101"
)

// People starts a policy with two subjects and two approvers.
const People = `version = 1
[subject.support]
account = 61002
purpose = "remediation"
[subject.other]
account = 61004
purpose = "remediation"
[approver.oncall]
account = 61003
phone = "` + Phone + `"
[approver.second]
account = 61005
phone = "` + Phone2 + `"
`

// Refunds is a grant for People's support, to which more keys can be appended.
const Refunds = `[[grant]]
id = "refunds"
subject = "support"
purpose = "remediation"
action = "stripe.refund"
resource = "ch_*"
currency = "USD"
approve_above = "25.00"
approvers = ["oncall"]
`

// Bed is one installation.
type Bed struct {
	T      T
	Dir    string // holds everything else
	Config string // broker.toml
	Policy string // policy.toml
	State  string
	Public string
	Twilio *simulator.Twilio
	Stripe *simulator.Stripe // with ch_1 to ch_3, of 500.00 USD each
	SMTP   *simulator.SMTP

	// BrokerProgram, if set, is what Start runs in place of the built broker.
	BrokerProgram string

	broker *exec.Cmd
	exited chan struct{}
}

// Start returns a Bed whose broker is running.
func Start(t T, policy string) *Bed {
	t.Helper()
	b := New(t, policy)
	b.Start()
	return b
}

// New returns a Bed whose broker has not started. It skips the test unless it runs as root.
func New(t T, policy string) *Bed {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skipf("separate accounts need root")
	}
	b := &Bed{T: t}
	var err error
	b.Dir, err = publicTemp("cs-")
	b.Must(err)
	t.Cleanup(func() { _ = os.RemoveAll(b.Dir) })
	b.Twilio, err = simulator.NewTwilio("")
	b.Must(err)
	b.Stripe, err = simulator.NewStripe("")
	b.Must(err)
	b.SMTP, err = simulator.NewSMTP("", simulator.StartTLS)
	b.Must(err)
	t.Cleanup(func() {
		b.Stop(syscall.SIGKILL)
		b.Twilio.Close()
		b.Stripe.Close()
		b.SMTP.Close()
		if log := b.BrokerLog(); t.Failed() {
			t.Logf("the broker's log ends:\n%s", log[max(0, len(log)-4000):])
		}
	})
	for _, id := range []string{"ch_1", "ch_2", "ch_3"} {
		b.Stripe.AddCharge(id, 50000, "usd")
	}
	b.State, b.Public = b.Mkdir("state", Broker, 0o700), b.Mkdir("run", Broker, 0o755)
	b.Write("etc/twilio-token", simulator.TwilioAuthToken, Broker, 0o600)
	b.Write("etc/stripe-key", simulator.StripeKey, Broker, 0o600)
	b.Write("etc/smtp-password", simulator.SMTPPassword, Broker, 0o600)
	b.Write("etc/smtp-ca.pem", string(b.SMTP.CertPEM), Admin, 0o644)
	b.Policy = b.Write("etc/policy.toml", policy, Admin, 0o644)
	b.Config = b.Write("etc/broker.toml", fmt.Sprintf(`state_dir = %q
public_dir = %q
[twilio]
account_sid = %q
auth_token = "file:twilio-token"
verify_service = %q
from = %q
base_url = %q
[stripe]
key = "file:stripe-key"
base_url = %q
[smtp]
address = %q
username = %q
password = "file:smtp-password"
from = "support@shop.example"
ca_file = "smtp-ca.pem"
`, b.State, b.Public, simulator.TwilioAccountSID, simulator.TwilioVerifyService, simulator.TwilioFrom, b.Twilio.URL,
		b.Stripe.URL, b.SMTP.Addr, simulator.SMTPUser), Admin, 0o644)
	return b
}

// Must fails the test on an error.
func (b *Bed) Must(err error) {
	b.T.Helper()
	if err != nil {
		b.T.Fatalf("%v", err)
	}
}

// Mkdir makes a folder below Dir, and returns its path.
func (b *Bed) Mkdir(name string, owner Account, mode os.FileMode) string {
	b.T.Helper()
	path := filepath.Join(b.Dir, name)
	b.Must(os.MkdirAll(path, 0o755))
	b.own(path, owner, mode)
	return path
}

// Write writes a file below Dir, and returns its path.
func (b *Bed) Write(name, content string, owner Account, mode os.FileMode) string {
	b.T.Helper()
	path := filepath.Join(b.Dir, name)
	b.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	b.Must(os.WriteFile(path, []byte(content), mode))
	b.own(path, owner, mode)
	return path
}

func (b *Bed) own(path string, owner Account, mode os.FileMode) {
	b.T.Helper()
	b.Must(os.Chown(path, int(owner), int(owner)))
	b.Must(os.Chmod(path, mode))
}

// Edit replaces the first from in a file, which must hold it. An empty from is the file's start.
func (b *Bed) Edit(path, from, to string) {
	b.T.Helper()
	data, err := os.ReadFile(path)
	b.Must(err)
	if !strings.Contains(string(data), from) {
		b.T.Fatalf("%s does not hold %q", path, from)
	}
	b.Must(os.WriteFile(path, []byte(strings.Replace(string(data), from, to, 1)), 0))
}

// Start starts the broker under its account, and waits until it answers.
func (b *Bed) Start() {
	b.T.Helper()
	log, err := os.OpenFile(filepath.Join(b.Dir, "broker.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	b.Must(err)
	defer log.Close()
	ready := strings.Count(b.BrokerLog(), `"msg":"ready"`)
	b.StartWith(log, func() bool { return strings.Count(b.BrokerLog(), `"msg":"ready"`) > ready })
}

// StartWith is Start for a broker whose stderr goes elsewhere. It waits until ready returns true.
func (b *Bed) StartWith(stderr *os.File, ready func() bool) {
	b.T.Helper()
	cmd, exited := b.Command(Broker, "broker", "serve"), make(chan struct{})
	cmd.Path = cmp.Or(b.BrokerProgram, cmd.Path)
	cmd.Stderr = stderr
	b.Must(cmd.Start())
	b.broker, b.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	b.Eventually("the broker starts", func() bool {
		select {
		case <-exited:
			b.T.Fatalf("the broker exited:\n%s", b.BrokerLog())
		default:
		}
		return ready()
	})
}

// PID returns the running broker's process id.
func (b *Bed) PID() int { return b.broker.Process.Pid }

// Stop signals the broker, if it is running, and returns its exit code.
func (b *Bed) Stop(signal syscall.Signal) int {
	cmd := b.broker
	if cmd == nil {
		return 0
	}
	_ = cmd.Process.Signal(signal) // It may have exited.
	<-b.exited
	b.broker = nil
	return cmd.ProcessState.ExitCode()
}

// BrokerLog returns what the broker has written to stderr.
func (b *Bed) BrokerLog() string {
	data, _ := os.ReadFile(filepath.Join(b.Dir, "broker.log"))
	return string(data)
}

// Eventually waits up to a minute for a condition.
func (b *Bed) Eventually(what string, holds func() bool) {
	b.T.Helper()
	deadline := time.Now().Add(time.Minute)
	for pause := 2 * time.Millisecond; !holds(); pause = min(pause*3/2, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			b.T.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(pause)
	}
}
