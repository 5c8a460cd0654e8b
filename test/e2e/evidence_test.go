package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"countersign/internal/verify/conformance"
	"countersign/test/testbed"
)

func assessedRows(t *testing.T, text []byte) (a conformance.Assessment, statuses string) {
	t.Helper()
	if err := json.Unmarshal(text, &a); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	for _, row := range a.Properties {
		statuses += row.ID + ":" + string(row.Status) + " "
	}
	return a, statuses
}

func TestEvidencePassesEachPropertyUntilOneIsBroken(t *testing.T) {
	b := testbed.New(t, testbed.People)
	root, err := testbed.Root()
	b.Must(err)
	commit, err := exec.Command("git", "-C", root, "rev-parse", "HEAD").Output()
	if err != nil {
		t.Skip("evidence is pinned to a commit, and git knows of none here")
	}
	const sound = "A:PASS B:PASS C:PASS D:PASS E:PASS F:PASS G:PASS "
	for broken, want := range map[string]string{"": sound, "stray-key": strings.Replace(sound, "E:PASS", "E:FAIL", 1)} {
		cmd := exec.Command(filepath.Join(root, "scripts", "evidence"), "--break", broken)
		cmd.Env = append(os.Environ(), "COUNTERSIGN_BIN="+testbed.Bin)
		r := b.Finish(cmd).Want(min(len(broken), 1))
		a, got := assessedRows(t, []byte(r.Stdout))
		if got != want || a.Scope.ExternalEffects != "simulated" || !strings.HasPrefix(a.Revision, strings.TrimSpace(string(commit))) {
			t.Fatalf("broken by %q: %s\n%s", broken, got, r.Stdout)
		}
		b.Run(testbed.Stranger, "verify", "conformance", "--check", b.Write("a.json", r.Stdout, testbed.Admin, 0o644)).Want(0, "valid")
	}
}

func TestConformanceWithoutResultsClaimsNothing(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People)
	text := b.Run(testbed.Stranger, "verify", "conformance").Want(0).Stdout
	if _, got := assessedRows(t, []byte(text)); strings.Count(got, ":UNTESTED ") != 7 {
		t.Fatal(got)
	}
	run := func(flag, text string) testbed.Result {
		return b.Run(testbed.Stranger, "verify", "conformance", flag, b.Write("a.json", text, testbed.Admin, 0o644))
	}
	run("--check", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")).Want(0)
	run("--check", strings.Replace(text, "UNTESTED", "PASS", 1)).Want(1, "$.properties[0].status: ")
	run("--check", text+strings.Repeat(" ", 1<<20)).Want(1, "over 1 MiB")
	run("--evidence", text).Want(1, "use --check")
}
