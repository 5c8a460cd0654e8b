//go:build linux

package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"countersign/internal/verify/boundary"
	"countersign/pkg/audit"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// boundaryBed is a sound installation with programs and a stand-in for sudo of its own.
type boundaryBed struct {
	*testbed.Bed
	cmd *exec.Cmd // the next check
}

func startBoundaryBed(t *testing.T) *boundaryBed {
	b := &boundaryBed{Bed: testbed.New(t, testbed.People+testbed.Refunds+`
[records.order]
source = "orders.csv"
key = "id"
`)}
	b.Write("etc/orders.csv", "id\n1\n", testbed.Broker, 0o600)
	b.Write("bin/countersign-broker", "", testbed.Admin, 0o755)
	b.sudoSays("echo 'Sorry, user agent may not run sudo on host.' >&2; exit 1")
	b.Start()
	b.as(testbed.Agent)
	return b
}

// sudoSays writes the script from a child, since a file that this process had open for writing may be too busy to run.
func (b *boundaryBed) sudoSays(script string) {
	b.Run(testbed.Admin, "/bin/sh", "-c", `printf %s "$0" >bin/sudo && chmod 755 bin/sudo`, "#!/bin/sh\n[ \"$*\" = '-n -l' ] || exit 9\n"+script).Want(0)
}

func (b *boundaryBed) as(account testbed.Account, more ...string) {
	b.cmd = b.Command(account, "verify", append([]string{"boundary", "--config", b.Config}, more...)...)
	b.cmd.Env = append(b.cmd.Env, "PATH="+b.Dir+"/bin", "STRIPE_PUBLISHABLE_KEY=pk_test_1", "TASK=task_test_1")
}

// want requires exactly these checks not to be fine, each with a next step.
func (b *boundaryBed) want(exit int, verdicts ...string) testbed.Result {
	b.T.Helper()
	b.cmd.Args = append(b.cmd.Args, "--json")
	r := b.Finish(b.cmd).Want(exit)
	var report boundary.Report
	r.Decode(&report)
	var got []string
	for _, result := range report.Results {
		if result.Verdict != boundary.Fine {
			got = append(got, string(result.Verdict)+" "+result.Check)
		}
		if (result.Fix == "") != (result.Verdict == boundary.Fine) {
			b.T.Fatalf("%+v", result)
		}
	}
	if !slices.Equal(slices.Compact(got), verdicts) || strings.Contains(r.Stdout+r.Stderr, "simulated") {
		b.T.Fatalf("want %q and no secret, got:\n%s", verdicts, r.Stdout)
	}
	b.as(testbed.Agent)
	return r
}

func TestBoundaryNamesEachLooseFileAndNothingElse(t *testing.T) {
	t.Parallel()
	b := startBoundaryBed(t)
	b.Mkdir("mount", testbed.Broker, 0o755)
	b.Write("etc/witness.pem", "", testbed.Admin, 0o644)
	b.Edit(b.Config, "[twilio]", "[checkpoints]\nfolder = \"../mount\"\nca_file = \"witness.pem\"\n[twilio]")
	b.want(0)
	for _, c := range []struct {
		name  string
		mode  fs.FileMode
		owner testbed.Account
		check string
	}{
		{"etc/stripe-key", 0o604, 0, "secrets"},
		{"etc/twilio-token", 0o602, 0, "secrets"},
		{"etc/smtp-password", 0, testbed.Agent, "secrets"},
		{"etc/orders.csv", 0o644, 0, "secrets"},
		{"state", 0o755, 0, "ledger"},
		{"etc/broker.toml", 0o646, 0, "config"},
		{"etc/smtp-ca.pem", 0o646, 0, "config"},
		{"etc/witness.pem", 0o646, 0, "config"},
		{"mount", 0o757, 0, "config"},
		{"etc/policy.toml", 0o444, testbed.Agent, "policy"},
		{"bin/countersign-broker", 0o757, 0, "binaries"},
		{"bin", 0o757, 0, "binaries"},
		{"run/shared.db", 0o646, 0, "shared.db"},
		{"run/agent", 0o757, 0, "shared.db"},
		{"run", 0o777 | fs.ModeSticky, 0, "shared.db"},
	} {
		path := filepath.Join(b.Dir, c.name)
		was, err := os.Stat(path)
		b.Must(err)
		b.Must(os.Chmod(path, c.mode))
		if c.owner != 0 {
			b.Must(os.Chown(path, int(c.owner), -1))
		}
		b.want(1, "finding "+c.check).Want(1, path)
		b.Must(os.Chown(path, int(was.Sys().(*syscall.Stat_t).Uid), -1))
		b.Must(os.Chmod(path, was.Mode()))
	}
	b.want(0)

	b.Must(os.Chmod(b.State, 0o711))
	b.Must(os.Chmod(b.State+"/ledger.db", 0o644))
	b.want(1, "finding ledger").Want(1, "ledger.db")
	b.Must(os.Chmod(b.State, 0o700))

	b.Must(os.Rename(b.Policy, b.Mkdir("elsewhere", testbed.Admin, 0o755)+"/policy.toml"))
	b.Must(os.Symlink("../elsewhere/policy.toml", b.Policy))
	b.want(0)
	b.Mkdir("elsewhere", testbed.Admin, 0o757)
	b.want(1, "finding policy").Want(1, "elsewhere")
}

func TestBoundaryFindsEachPowerOfTheAccount(t *testing.T) {
	t.Parallel()
	b := startBoundaryBed(t)
	b.want(0)
	b.as(testbed.Operator)
	b.want(1, "finding operator").Want(1, "as an approver")
	for account, text := range map[testbed.Account]string{testbed.Broker: "is the broker's", testbed.Admin: "is root"} {
		b.as(account)
		b.Finish(b.cmd).Want(1, "FINDING", "fix: ", text, "as a launcher")
	}
	b.as(testbed.Agent)
	b.cmd.SysProcAttr.Credential.Groups = []uint32{0}
	b.want(1, "finding groups")
	b.cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_KILL}
	b.want(1, "finding account")
	for _, variable := range []string{"X=Bearer " + simulator.StripeKey, "twilio_auth_token=" + simulator.TwilioAuthToken, simulator.StripeKey + "=1"} {
		b.cmd.Env = append(b.cmd.Env, variable)
		b.want(1, "finding environment")
	}
	b.sudoSays("echo '(ALL) NOPASSWD: /bin/login simulated'")
	b.want(1, "finding sudo")
	b.Edit(b.Config, "", "\ufeffsingle_account = true\r\n")
	b.want(1, "finding account", "finding sudo")
}

func TestBoundaryKeepsWhatItCouldNotCheckApartFromFine(t *testing.T) {
	t.Parallel()
	b := startBoundaryBed(t)
	b.as(testbed.Agent, "--strict")
	b.want(0)
	b.sudoSays("echo 'sudo: a password is required' >&2; exit 1")
	b.want(0, "unchecked sudo")
	b.as(testbed.Agent, "--strict")
	b.Finish(b.cmd).Want(1, "findings: 0, could not check: 1")
	b.as(testbed.Agent)
	b.Stop(syscall.SIGTERM)
	b.Must(os.Remove(b.Dir + "/etc/stripe-key"))
	b.want(0, "unchecked secrets", "unchecked operator", "unchecked sudo")
	b.Must(os.Chmod(b.Config, 0o600))
	b.want(0, "unchecked secrets", "unchecked ledger", "unchecked policy", "unchecked operator", "unchecked sudo")
	b.Must(os.Remove(b.Config))
	b.Finish(b.cmd).Want(1, "--config")
}

func TestBoundaryChangesNothingButTheLogOfItsRefusals(t *testing.T) {
	t.Parallel()
	b := startBoundaryBed(t)
	b.Must(os.Chmod(b.Policy, 0o666))
	b.Must(os.Chmod(b.Dir+"/bin", 0o777))
	snapshot := func() map[string]syscall.Timespec {
		changed := map[string]syscall.Timespec{}
		paths, err := filepath.Glob(b.Dir + "/[be][it][nc]/*")
		b.Must(err)
		for _, path := range append(paths, b.Dir+"/bin", b.Dir+"/etc") {
			var st syscall.Stat_t
			b.Must(syscall.Stat(path, &st))
			changed[path] = st.Ctim
		}
		return changed
	}
	before, logged := snapshot(), len(b.Records())
	b.want(1, "finding policy", "finding binaries")
	if after, added := snapshot(), len(b.Records())-logged; !reflect.DeepEqual(before, after) || added != 2 || len(b.Records(audit.Refuse)) != 2 {
		t.Fatalf("%d records were added, and the files went from %v to %v", added, before, after)
	}
}
