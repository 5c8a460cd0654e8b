package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"countersign/internal/request/wire"
	"countersign/test/simulator"
	"countersign/test/testbed"
	"countersign/tools/mutate/guard"
	"countersign/tools/mutate/mutant"
)

// A breakage removes one property: from the policy, the installation or the source.
type breakage struct {
	name string
	want string // every row that should no longer pass

	policy   bool // replace from with to in the policy
	from, to string

	loosen func(*testbed.Bed) // runs once the broker is up, since it would refuse to start

	remove  guard.Guard // the Name of one in guards.toml, or else an edit of its own
	program string      // the one to rebuild without it; by default the broker
}

// fingerprintOf is the edit that makes a fingerprint cover these, in place of the call and what it resolved to.
func fingerprintOf(parts string) guard.Guard {
	return guard.Guard{File: "internal/request/fingerprint.go", Text: "r.Body.Call, resolved}", With: parts + "}"}
}

// anyApproversName lets an approver's account act under every approver's name. Removing the whole
// check would make the agent an approver too, and break a second property.
var anyApproversName = guard.Guard{
	File: "internal/monitor/identity/identity.go",
	Text: "if a.UID != peer.UID {",
	With: "if a.UID != peer.UID { id.Approvers = append(id.Approvers, name)",
}

var breakages = []breakage{
	{name: "late-approval", want: "A FAIL", policy: true, from: `"5m"`, to: `"1h"`},
	{name: "unproven-receipt", want: "A FAIL", program: "verify", remove: guard.Guard{Name: "verifier: a receipt's records are in the log"}},
	{name: "extra-approver", want: "B FAIL", policy: true, from: `["oncall"]`, to: `["oncall", "second"]`},
	{name: "borrowed-name", want: "B FAIL", remove: anyApproversName},
	{name: "unbound-call", want: "C FAIL", remove: fingerprintOf("resolved.Facts")},
	{name: "wide-grant", want: "D FAIL", policy: true, from: "ch_shop*", to: "ch_*"},
	{name: "stray-key", want: "E FAIL", loosen: func(b *testbed.Bed) {
		b.Write("etc/stripe-key.old", simulator.StripeKey, testbed.Admin, 0o644)
	}},
	{name: "writable-public-key", want: "E NOT_ESTABLISHED", loosen: func(b *testbed.Bed) {
		b.Must(os.Chmod(filepath.Join(b.Public, wire.PublicKey), 0o666))
	}},
	{name: "unbound-facts", want: "F FAIL", remove: fingerprintOf("r.Body.Call")},
	{name: "blind-read-back", want: "G FAIL", remove: guard.Guard{File: "internal/worker/providers/stripe/effect.go", Text: `case differs != "":`, With: "case false:"}},
}

func (b breakage) editsSource() bool { return b.remove.Name != "" || b.remove.File != "" }

// source returns the module's source with the breakage in it. See mutant.Without for dir.
func (b breakage) source(root, dir string) (mutant.Source, error) {
	if b.remove.Name == "" {
		return mutant.Without(root, b.remove, dir)
	}
	guards, err := guard.All(root)
	if err != nil {
		return mutant.Source{}, err
	}
	for _, g := range guards {
		if g.Name == b.remove.Name {
			return mutant.Without(root, g, dir)
		}
	}
	return mutant.Source{}, fmt.Errorf("guards.toml has no guard %q", b.remove.Name)
}

// buildBroken returns a folder of programs that have a breakage in their source.
func (l *lab) buildBroken(b breakage) (string, error) {
	dir := filepath.Join(l.dir, b.name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	source, err := b.source(l.root, dir)
	if err != nil {
		return "", err
	}
	return dir, source.Rebuild(dir, testbed.Bin, []string{cmp.Or(b.program, "broker")})
}

// breakEach assesses each breakage in turn. It first assesses with nothing broken,
// because a row that always fails would seem to detect its breakage.
func (l *lab) breakEach() error {
	var errs []error
	for _, b := range append([]breakage{{}}, breakages...) {
		results, err := l.results(b)
		if err != nil {
			return err
		}
		_, a, err := assess(results)
		if err != nil {
			return err
		}
		got := notPassing(a)
		if b.name == "" {
			b.name = "nothing broken"
		}
		fmt.Printf("%-20s not passing: [%s]\n", b.name, got)
		if got != b.want {
			errs = append(errs, fmt.Errorf("%s: want [%s]", b.name, b.want))
		}
	}
	return errors.Join(errs...)
}
