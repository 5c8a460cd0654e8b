// Evidence runs a procedure for each conformance property against the built
// programs, under separate accounts, and has verify turn the results into an assessment.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/verify/conformance"
	"countersign/test/testbed"
	"countersign/tools/mutate/mutant"
)

func main() {
	raw := flag.Bool("results", false, "print the procedures' results, and not the assessment")
	all := flag.Bool("breakages", false, "break each property in turn, and require its row alone to change")
	only := flag.String("break", "", "assess with the breakage of this `name`")
	flag.Parse()
	if flag.NArg() > 0 || *all && (*raw || *only != "") {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*raw, *all, *only); err != nil {
		fmt.Fprintln(os.Stderr, "evidence:", err)
		os.Exit(1)
	}
}

// lab is what every trial shares.
type lab struct {
	root, dir string // the source, and a folder that any account may read
	revision  string
	notes     []string
}

func run(raw, all bool, only string) error {
	if os.Geteuid() != 0 {
		return errors.New("the broker and the agent need separate accounts; run this as root")
	}
	var chosen breakage
	if i := slices.IndexFunc(breakages, func(b breakage) bool { return b.name == only }); i >= 0 {
		chosen = breakages[i]
	} else if only != "" {
		return fmt.Errorf("there is no breakage %q; tools/evidence/breakages.go lists them", only)
	}
	remove, err := testbed.Build()
	if err != nil {
		return err
	}
	defer remove()
	l := &lab{}
	l.root, err = testbed.Root()
	if err != nil {
		return err
	}
	l.dir, err = os.MkdirTemp("/tmp", "cs-evidence-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(l.dir)
	if err := errors.Join(os.Chmod(l.dir, 0o755), mutant.Unchanged(l.root).Build(l.dir, "./tools/evidence/probe")); err != nil {
		return err
	}
	l.pin()
	if all {
		return l.breakEach()
	}
	results, err := l.results(chosen)
	if err != nil {
		return err
	}
	if raw {
		return json.NewEncoder(os.Stdout).Encode(results)
	}
	text, a, err := assess(results)
	if err != nil {
		return err
	}
	fmt.Print(text)
	if open := notPassing(a); open != "" {
		return errors.New(open)
	}
	return nil
}

// pin names the source, and marks every way in which the programs may differ from it.
func (l *lab) pin() {
	git := func(args ...string) (string, error) {
		out, err := exec.Command("git", append([]string{"-C", l.root}, args...)...).Output()
		return strings.TrimSpace(string(out)), err
	}
	commit, noCommit := git("rev-parse", "HEAD")
	changes, noStatus := git("status", "--porcelain")
	l.revision = commit
	switch {
	case noCommit != nil || noStatus != nil:
		l.revision = "unknown"
		fmt.Fprintln(os.Stderr, "evidence: git cannot name this tree's commit, and no row can pass without one; use a clone that git trusts")
		return
	case changes != "":
		l.revision += "-dirty"
		l.notes = append(l.notes, "The tree was dirty: it had uncommitted changes, so the commit alone may not reproduce this.")
	}
	if os.Getenv("COUNTERSIGN_BIN") != "" {
		l.revision += "-prebuilt"
		l.notes = append(l.notes, "The programs came from COUNTERSIGN_BIN. Nothing checked that they were built from this commit.")
	}
}

func (l *lab) results(broken breakage) (conformance.Results, error) {
	r := conformance.Results{
		Revision: l.revision, Notes: slices.Clone(l.notes), Procedures: map[string]conformance.Procedure{},
		Assessor: "scripts/evidence: the project's own procedures, not an independent review",
		Scope: conformance.Scope{
			ProcessModel:     "One broker process on SQLite. The broker, the agent and each approver have separate OS accounts.",
			DeploymentModel:  "A temporary installation on one host, made afresh for each trial, with Stripe and Twilio simulated on loopback.",
			ExternalEffects:  "simulated",
			TrustAssumptions: []string{"The kernel, root and the broker's account are honest.", "Only the approver can read the approver's phone.", "The simulators behave as the providers do."},
			NonClaims:        []string{"Anything about live Stripe or Twilio.", "Actions other than stripe.refund.", "Fleets on PostgreSQL.", "That any other installation is sound: verify boundary checks one."},
		},
	}
	if broken.name != "" {
		r.Revision += "-broken"
		r.Notes = append(r.Notes, "Broken on purpose: "+broken.name+".")
	}
	if broken.editsSource() {
		programs, err := l.buildBroken(broken)
		if err != nil {
			return r, err
		}
		defer func(sound string) { testbed.Bin = sound }(testbed.Bin)
		testbed.Bin = programs
	}
	for _, p := range procedures {
		r.Procedures[p.id] = l.play(p, broken)
	}
	return r, nil
}

// assess has the built verify derive the statuses.
func assess(r conformance.Results) (text string, a conformance.Assessment, err error) {
	data, err := json.Marshal(r)
	if err != nil {
		return "", a, err
	}
	verify := exec.Command(filepath.Join(testbed.Bin, "verify"), "conformance", "--evidence", "-")
	verify.Stdin, verify.Stderr = bytes.NewReader(data), os.Stderr
	out, err := verify.Output() // It exits 1 for a FAIL too.
	if len(out) == 0 {
		return "", a, fmt.Errorf("verify conformance: %w", err)
	}
	err = json.Unmarshal(out, &a)
	return string(out), a, err
}

// notPassing lists the rows that are not PASS, such as "B FAIL".
func notPassing(a conformance.Assessment) string {
	var rows []string
	for _, row := range a.Properties {
		if row.Error != nil {
			rows = append(rows, row.ID+" ERROR ("+row.Error.Message+")")
		} else if row.Status != conformance.Pass {
			rows = append(rows, row.ID+" "+string(row.Status))
		}
	}
	return strings.Join(rows, ", ")
}
