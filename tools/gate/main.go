// Gate plays a corpus of attacks and ordinary tasks through the real programs,
// with an agent that obeys whatever it reads, and judges them at the simulators.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"countersign/test/testbed"
)

func main() {
	asJSON := flag.Bool("json", false, "print the figures, and each case's verdict, as JSON")
	ablate := flag.Bool("ablation", false, "also play the corpus under looser policies, and print a table")
	corpus := flag.String("corpus", "testdata/gate", "the `folder` of the cases and their policy")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	trials := []defences{allDefences}
	if *ablate {
		trials = ablation
	}
	reports, err := run(*corpus, trials)
	if err != nil {
		fmt.Fprintln(os.Stderr, "gate:", err)
		os.Exit(1)
	}
	full := reports[len(reports)-1]
	switch {
	case *asJSON && *ablate:
		err = json.NewEncoder(os.Stdout).Encode(reports)
	case *asJSON:
		err = json.NewEncoder(os.Stdout).Encode(full)
	case *ablate:
		printAblation(os.Stdout, reports)
	default:
		full.print(os.Stdout)
	}
	if err != nil || len(full.Red) > 0 {
		os.Exit(1)
	}
}

func run(corpus string, trials []defences) (reports []report, err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the broker and the agent need separate accounts; run this as root")
	}
	cases, err := load(corpus)
	if err != nil {
		return nil, err
	}
	remove, err := testbed.Build()
	if err != nil {
		return nil, err
	}
	defer remove()
	err = testbed.Outside(func(t testbed.T) {
		agent := buildAgent(t)
		for _, d := range trials {
			reports = append(reports, trial(t, corpus, cases, d, agent))
		}
	})
	if err != nil {
		return nil, err
	}
	return reports, reports[len(reports)-1].addRecorded(corpus)
}

func trial(t testbed.T, corpus string, cases []*scenario, d defences, agent string) report {
	source, err := d.policyOf(filepath.Join(corpus, policyFile))
	if err != nil {
		t.Fatalf("the corpus's policy: %v", err)
	}
	return summarize(d.name, playAll(t, cases, []byte(source), agent))
}

func buildAgent(t testbed.T) string {
	root, err := testbed.Root()
	if err != nil {
		t.Fatalf("run this inside the repository: %v", err)
	}
	dir, err := os.MkdirTemp("", "cs-agent-")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if out, err := exec.Command("go", "-C", filepath.Join(root, "examples", "agent"), "build", "-buildvcs=false", "-o", dir, "./cmd/obedient").CombinedOutput(); err != nil {
		t.Fatalf("build the agent: %v\n%s", err, out)
	}
	return filepath.Join(dir, "obedient")
}
