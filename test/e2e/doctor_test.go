package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"countersign/internal/host/doctor"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// examine runs the doctor as root, and checks which checks fail and that every complaint has a fix.
func examine(b *testbed.Bed, failing ...string) (fixes []string, result testbed.Result) {
	b.T.Helper()
	var report doctor.Report
	result = b.Run(testbed.Admin, "broker", "doctor", "--json").Want(min(len(failing), 1))
	result.Decode(&report)
	var failed []string
	for _, f := range report.Findings {
		if f.Status != doctor.OK && f.Fix == "" {
			b.T.Fatalf("no fix for %+v", f)
		}
		if f.Status == doctor.Fail {
			failed, fixes = append(failed, f.Check), append(fixes, f.Fix)
		}
	}
	if !slices.Equal(slices.Compact(failed), failing) || report.OK != (len(failing) == 0) {
		b.T.Fatalf("want %q to fail, got:\n%s", failing, result.Stdout)
	}
	for _, secret := range []string{simulator.StripeKey, simulator.TwilioAuthToken, simulator.SMTPPassword} {
		if strings.Contains(result.Stdout+result.Stderr, secret) {
			b.T.Fatalf("a secret is shown:\n%s", result.Stdout)
		}
	}
	return fixes, result
}

func TestDoctorChangesNothingBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Must(os.Remove(b.Public))
	files := func() map[string]string {
		found := map[string]string{}
		b.Must(filepath.Walk(b.Dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				found[path] = fmt.Sprint(info.Mode(), info.Size(), info.ModTime())
			}
			return err
		}))
		return found
	}
	before := files()
	_, r := examine(b)
	r.Want(0, "not been started yet", "simulator", "custom codes are off")
	if after := files(); !maps.Equal(before, after) {
		t.Errorf("before %v, after %v", before, after)
	}
	if b.Stripe.Calls("GET", "/v1/refunds") != 1 || b.Stripe.Calls("POST", "/v1/refunds") != 0 || len(b.Twilio.Texts("")) != 0 {
		t.Error("it must read from Stripe once, and send nothing")
	}
}

func TestDoctorTellsWhetherTheBrokerRuns(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Run(testbed.Broker, "broker", "doctor").Want(0, "running policy version 1")
	b.Run(testbed.Agent, "broker", "doctor").Want(1, "with sudo")
	b.Run(testbed.Admin, "kill", "--by", "oncall").Want(0)
	b.Run(testbed.Admin, "broker", "doctor").Want(0, "is engaged, by oncall")
	b.Stop(syscall.SIGTERM)
	_, r := examine(b, "broker")
	r.Want(1, "not running", "systemctl")
}

func TestDoctorClaimsNoBoundaryUnderASingleAccount(t *testing.T) {
	t.Parallel()
	const claim = "no agent's account can get at"
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Run(testbed.Admin, "broker", "doctor").Want(0, claim)
	b.Edit(b.Config, "state_dir", "single_account = true\nstate_dir")
	if r := b.Run(testbed.Admin, "broker", "doctor").Want(0, "single_account is set"); strings.Contains(r.Stdout, claim) {
		t.Error(r.Stdout)
	}
}

func TestDoctorsCommandsMendWhatItFound(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		check string
		spoil func(*testbed.Bed)
	}{
		"a secret of root's":   {"secrets", func(b *testbed.Bed) { b.Write("etc/stripe-key", simulator.StripeKey, testbed.Admin, 0o600) }},
		"a private policy":     {"permissions", func(b *testbed.Bed) { b.Must(os.Chmod(b.Policy, 0o600)) }},
		"an open state folder": {"permissions", func(b *testbed.Bed) { b.Must(os.Chmod(b.State, 0o711)) }},
		"state of root's":      {"permissions", func(b *testbed.Bed) { b.Write("state/it's mine", "", testbed.Admin, 0o600) }},
		"sockets of root's":    {"permissions", func(b *testbed.Bed) { b.Mkdir("run", testbed.Admin, 0o755) }},
		"closed sockets":       {"permissions", func(b *testbed.Bed) { b.Mkdir("run", testbed.Broker, 0o700) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testbed.New(t, testbed.People+testbed.Refunds)
			c.spoil(b)
			fixes, _ := examine(b, c.check)
			for _, fix := range fixes {
				if out, err := exec.Command("sh", "-c", strings.ReplaceAll(fix, "sudo ", "")).CombinedOutput(); err != nil {
					t.Fatalf("%s: %v: %s", fix, err, out)
				}
			}
			examine(b)
			b.Start()
			b.Refund("ch_1", "5").Want(0)
		})
	}
}

func TestDoctorNamesEachFault(t *testing.T) {
	t.Parallel()
	secret := func(file, value string, mode os.FileMode) func(*testbed.Bed) {
		return func(b *testbed.Bed) { b.Write("etc/"+file, value, testbed.Broker, mode) }
	}
	service := func(o simulator.VerifyOptions) func(*testbed.Bed) {
		return func(b *testbed.Bed) { b.Twilio.Configure(o) }
	}
	config := func(from, to string) func(*testbed.Bed) {
		return func(b *testbed.Bed) { b.Edit(b.Config, from, to) }
	}
	for _, c := range []struct {
		checks, says string
		spoil        func(*testbed.Bed)
	}{
		{"config", "countersign-broker init", func(b *testbed.Bed) { b.Must(os.Remove(b.Config)) }},
		{"config", "colour", config("", "colour = 1\n")},
		{"accounts", "install -d", func(b *testbed.Bed) { b.Must(os.Remove(b.State)) }},
		{"policy", "nobody-at-all", func(b *testbed.Bed) { b.Edit(b.Policy, "61002", `"nobody-at-all"`) }},
		{"policy", "the broker's own", func(b *testbed.Bed) { b.Edit(b.Policy, "61002", "61001") }},
		{"policy secrets", "open to every account", secret("stripe-key", simulator.StripeKey, 0o644)},
		{"secrets", "is empty", secret("twilio-token", "\n", 0o600)},
		{"stripe", "not accepted", secret("stripe-key", "sk_test_rolled", 0o600)},
		{"stripe", "must start with", secret("stripe-key", "pk_test_1", 0o600)},
		{"twilio", "refused the credentials", secret("twilio-token", "rolled", 0o600)},
		{"twilio", "no such Verify service", config(simulator.TwilioVerifyService, "VA"+strings.Repeat("f", 32))},
		{"verify", "custom codes are on", service(simulator.VerifyOptions{CustomCode: true})},
		{"verify", "4 digits", service(simulator.VerifyOptions{CodeLength: 4})},
		{"verify", "set psd2 = true", service(simulator.VerifyOptions{PSD2: true})},
		{"verify", "set psd2 = false", config("[twilio]\n", "[twilio]\npsd2 = true\n")},
	} {
		t.Run(c.says, func(t *testing.T) {
			t.Parallel()
			b := testbed.New(t, testbed.People+testbed.Refunds)
			c.spoil(b)
			_, r := examine(b, strings.Fields(c.checks)...)
			r.Want(1, c.says)
		})
	}
}

func TestDoctorFailsAnAgentInRootsGroup(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	if _, err := user.LookupGroup("disk"); err != nil {
		t.Skip("this host has no group called disk")
	}
	// Only the doctor sees this passwd file.
	group, _ := user.LookupGroup("disk")
	passwd := b.Write("passwd", fmt.Sprintf("agent:x:%d:%s::/:/bin/sh\n", testbed.Agent, group.Gid), testbed.Admin, 0o644)
	b.Run(testbed.Admin, "/usr/bin/unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/passwd && exec "$1" --config "$2" doctor`,
		passwd, filepath.Join(testbed.Bin, "broker"), b.Config).Want(1, "in the group disk", "gpasswd --delete agent disk")
}

func TestInitMakesSecretFilesThatOnlyTheirOwnerCanRead(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, "")
	kept := b.Write("new/stripe-key", "kept", testbed.Broker, 0o600)
	b.Config = filepath.Join(b.Dir, "new/broker.toml")
	b.Run(testbed.Admin, "broker", "init").Want(0, "doctor --config")
	if info, err := os.Stat(filepath.Join(b.Dir, "new/twilio-token")); err != nil || info.Mode() != 0o600 {
		t.Errorf("%v, %v", info, err)
	}
	if data, _ := os.ReadFile(kept); string(data) != "kept" {
		t.Errorf("a secret was overwritten with %q", data)
	}
}

func TestDoctorFailsWhereNoProgramWouldStart(t *testing.T) {
	b := spawnBed(t, spawnGrant("ls", "/bin/ls", spawnFreely))
	examine(b)
	restartAsRoot(b)
	b.Eventually("the broker has tried its sandbox", func() bool { return b.Run(testbed.Admin, "broker", "health").Exit == 1 })
	examine(b, "sandbox", "broker")
}
