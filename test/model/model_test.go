// Package model checks door.pml with Spin, and holds it to the ledger's table of transitions.
package model

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"countersign/internal/request"
)

// breaks gives the promises that may be the first to fail without each guard.
var breaks = map[string]string{
	"SWITCH": "stopped", "LATCH": "stopped", "RESEND_SWITCH": "stopped",
	"VOID": "authority", "POLICY": "authority", "EXPIRY": "authority", "FACTS": "authority",
	"APPROVAL": "authority", "QUORUM": "authority", "RESEND_POLICY": "authority",
	"BUDGET": "budget", "KEEP_BUDGET": "budget", "RESEND_REFUSAL": "budget", "ATTEMPT": "budget",
	"ONCE": "once|budget", "SAME_KEY": "once", "IDEMPOTENT": "once",
	"BOUND": "binding", "FRESH": "binding", "TERMS": "binding", "VERDICT": "binding", "NONCE": "authority",
}

// uses returns the distinct first groups of a pattern in the model, after its definitions.
func uses(t *testing.T, pattern string) []string {
	source, err := os.ReadFile("door.pml")
	if err != nil {
		t.Fatal(err)
	}
	_, body, _ := strings.Cut(string(source), "/* The ledger.")
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(body, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestModelMakesExactlyTheLedgersTransitions(t *testing.T) {
	var table []string
	for kind, moves := range request.Transitions {
		for from, targets := range moves {
			if from == request.New {
				from = "new"
			}
			for _, to := range targets {
				table = append(table, fmt.Sprintf("%s, %s, %s", kind, from, to))
			}
		}
	}
	slices.Sort(table)
	if model := uses(t, `move\((.*?)\)`); !slices.Equal(model, table) {
		t.Errorf("the model has\n%q\nand the ledger\n%q", model, table)
	}
	if direct := uses(t, `(status\[\w+\] = \w+)`); len(direct) != 1 {
		t.Errorf("a status is set other than by move or its declaration: %q", direct)
	}
}

func check(t *testing.T, off string) string {
	for _, tool := range []string{"spin", "gcc"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("%s is not installed", tool)
		}
	}
	model, err := filepath.Abs("door.pml")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	var out []byte
	for _, argv := range [][]string{
		{"spin", "-DOFF=" + off, "-a", model},
		{"gcc", "-w", "-DSAFETY", "-DNOFAIR", "-DMEMLIM=8000", "-o", "pan", "pan.c"},
		{"./pan", "-m100000", "-w20"},
	} {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir = dir
		if out, err = cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", argv[0], err, out)
		}
	}
	return string(out)
}

func TestModelKeepsItsPromises(t *testing.T) {
	t.Parallel()
	out := check(t, "NONE")
	if !strings.Contains(out, "errors: 0") || regexp.MustCompile(`Search not completed|too small|MEMLIM`).MatchString(out) {
		t.Fatal(out)
	}
	if regexp.MustCompile(`"status\[r\] = `).MatchString(out) {
		t.Fatalf("a transition is never made:\n%s", out)
	}
	t.Log(regexp.MustCompile(`\d\S* states, stored`).FindString(out))
}

func TestModelBreaksWithoutEachGuard(t *testing.T) {
	t.Parallel()
	guards := uses(t, `guard\((\w+),`)
	if !slices.Equal(guards, slices.Sorted(maps.Keys(breaks))) {
		t.Fatalf("the model has the guards %q", guards)
	}
	for _, guard := range guards {
		t.Run(guard, func(t *testing.T) {
			t.Parallel()
			if out := check(t, guard); !regexp.MustCompile(`assertion violated (` + breaks[guard] + `) `).MatchString(out) {
				t.Fatalf("want a counterexample to %q:\n%s", breaks[guard], out)
			}
		})
	}
}
