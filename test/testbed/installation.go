package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"countersign/test/simulator"
)

// T is the part of testing.T that this package needs.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
}

// Installation is a broker's files and its simulated providers. It needs no root, and runs no broker.
type Installation struct {
	T      T
	Dir    string // holds everything else
	Config string // broker.toml
	Policy string // policy.toml
	State  string
	Public string
	Twilio *simulator.Twilio
	Stripe *simulator.Stripe // with ch_1 to ch_3, of 500.00 USD each
	SMTP   *simulator.SMTP
}

// Install returns an Installation that lasts as long as the test. Its files belong to this process's account.
func Install(t T, policy string) Installation {
	t.Helper()
	in := Installation{T: t}
	in.makeFolders()
	in.startProviders()
	in.WriteFile("etc/twilio-token", simulator.TwilioAuthToken, 0o600)
	in.WriteFile("etc/stripe-key", simulator.StripeKey, 0o600)
	in.WriteFile("etc/smtp-password", simulator.SMTPPassword, 0o600)
	in.WriteFile("etc/smtp-ca.pem", string(in.SMTP.CertPEM), 0o644)
	in.Policy = in.WriteFile("etc/policy.toml", policy, 0o644)
	in.Config = in.WriteFile("etc/broker.toml", in.config(), 0o644)
	return in
}

func (in *Installation) makeFolders() {
	dir, err := publicTemp("cs-")
	in.Must(err)
	in.T.Cleanup(func() { _ = os.RemoveAll(dir) })
	in.Dir, in.State, in.Public = dir, filepath.Join(dir, "state"), filepath.Join(dir, "run")
	in.Must(os.Mkdir(in.State, 0o700))
	in.Must(os.Mkdir(in.Public, 0o755))
	in.Must(os.Chmod(in.Public, 0o755)) // Whatever the umask is.
}

func (in *Installation) startProviders() {
	var err error
	in.Twilio, err = simulator.NewTwilio("")
	in.Must(err)
	in.T.Cleanup(in.Twilio.Close)
	in.Stripe, err = simulator.NewStripe("")
	in.Must(err)
	in.T.Cleanup(in.Stripe.Close)
	in.SMTP, err = simulator.NewSMTP("", simulator.StartTLS)
	in.Must(err)
	in.T.Cleanup(in.SMTP.Close)
	for _, id := range []string{"ch_1", "ch_2", "ch_3"} {
		in.Stripe.AddCharge(id, 50000, "usd")
	}
}

func (in *Installation) config() string {
	return fmt.Sprintf(`state_dir = %q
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
`, in.State, in.Public, simulator.TwilioAccountSID, simulator.TwilioVerifyService, simulator.TwilioFrom, in.Twilio.URL,
		in.Stripe.URL, in.SMTP.Addr, simulator.SMTPUser)
}

// Must fails the test on an error.
func (in *Installation) Must(err error) {
	in.T.Helper()
	if err != nil {
		in.T.Fatalf("%v", err)
	}
}

// WriteFile writes a file below Dir, and returns its path.
func (in *Installation) WriteFile(name, content string, mode os.FileMode) string {
	in.T.Helper()
	path := filepath.Join(in.Dir, name)
	in.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	in.Must(os.WriteFile(path, []byte(content), mode))
	in.Must(os.Chmod(path, mode))
	return path
}

// Edit replaces the first from in a file, which must hold it. An empty from is the file's start.
func (in *Installation) Edit(path, from, to string) {
	in.T.Helper()
	data, err := os.ReadFile(path)
	in.Must(err)
	if !strings.Contains(string(data), from) {
		in.T.Fatalf("%s does not hold %q", path, from)
	}
	in.Must(os.WriteFile(path, []byte(strings.Replace(string(data), from, to, 1)), 0))
}

// Eventually waits up to a minute for a condition.
func (in *Installation) Eventually(what string, holds func() bool) {
	in.T.Helper()
	deadline := time.Now().Add(time.Minute)
	for pause := 2 * time.Millisecond; !holds(); pause = min(pause*3/2, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			in.T.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// AwaitFault waits until a call has met a fault that was armed in a simulator.
func (in *Installation) AwaitFault(fault *simulator.Armed) {
	in.T.Helper()
	in.Eventually("the call reaches the provider", func() bool {
		select {
		case <-fault.Reached():
			return true
		default:
			return false
		}
	})
}
