package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"countersign/internal/request/wire"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// A breakage removes one property: from the policy, the installation or the source.
type breakage struct {
	name     string
	want     string // every row that should no longer pass
	policy   bool   // replace in the policy
	source   string // replace in this file
	program  string // and rebuild this; by default the broker
	from, to string
	loosen   func(*testbed.Bed) // once the broker is up, since it would refuse to start
}

const fingerprinted = "r.Body.Call, resolved}"

var breakages = []breakage{
	{name: "late-approval", want: "A FAIL", policy: true, from: `"5m"`, to: `"1h"`},
	{name: "unproven-receipt", want: "A FAIL", program: "verify", source: "pkg/audit/receipt.go", from: "!included.provenAt(seq, p.Tree)", to: "false"},
	{name: "extra-approver", want: "B FAIL", policy: true, from: `["oncall"]`, to: `["oncall", "second"]`},
	{name: "borrowed-name", want: "B FAIL", source: "internal/monitor/operator.go", from: "a == nil || a.UID != c.uid", to: "a == nil"},
	{name: "unbound-call", want: "C FAIL", source: "internal/monitor/ledger/fingerprint.go", from: fingerprinted, to: "resolved.Facts}"},
	{name: "wide-grant", want: "D FAIL", policy: true, from: "ch_shop*", to: "ch_*"},
	{name: "stray-key", want: "E FAIL", loosen: func(b *testbed.Bed) {
		b.Write("etc/stripe-key.old", simulator.StripeKey, testbed.Admin, 0o644)
	}},
	{name: "writable-public-key", want: "E NOT_ESTABLISHED", loosen: func(b *testbed.Bed) {
		b.Must(os.Chmod(filepath.Join(b.Public, wire.PublicKey), 0o666))
	}},
	{name: "unbound-facts", want: "F FAIL", source: "internal/monitor/ledger/fingerprint.go", from: fingerprinted, to: "r.Body.Call}"},
	{name: "blind-read-back", want: "G FAIL", source: "internal/worker/providers/stripe/mover.go", from: `case differs != "":`, to: "case false:"},
}

// mutate builds a program with one edit laid over the source, which stays as it is, and has the testbed use it.
func (l *lab) mutate(b breakage) error {
	path, dir := filepath.Join(l.root, b.source), filepath.Join(l.dir, b.name)
	source, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if strings.Count(string(source), b.from) != 1 {
		return fmt.Errorf("%s no longer holds %q just once; bring the breakage %s up to date", b.source, b.from, b.name)
	}
	edited, overlay := dir+".go", dir+".json"
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
	err = errors.Join(err, os.Mkdir(dir, 0o755), os.WriteFile(overlay, replace, 0o600),
		os.WriteFile(edited, []byte(strings.Replace(string(source), b.from, b.to, 1)), 0o600))
	if err != nil {
		return err
	}
	program := cmp.Or(b.program, "broker")
	for _, name := range []string{"broker", "request", "approve", "kill", "verify"} {
		if name != program {
			built, missing := filepath.Abs(filepath.Join(testbed.Bin, name))
			err = errors.Join(err, missing, os.Symlink(built, filepath.Join(dir, name)))
		}
	}
	testbed.Bin = dir
	return errors.Join(err, l.build("-overlay", overlay, "-o", dir, "./cmd/"+program))
}

// breakEach starts with nothing broken, since a row that never passes would seem to notice anything.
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
		if fmt.Printf("%-20s not passing: [%s]\n", b.name, got); got != b.want {
			errs = append(errs, fmt.Errorf("%s: want [%s]", b.name, b.want))
		}
	}
	return errors.Join(errs...)
}
