package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"

	"countersign/test/testbed"
)

func measureDecide(t testbed.T, _ int) []figure {
	root, err := testbed.Root()
	var ns map[string]float64
	if err == nil {
		run := exec.Command("go", "run", ".")
		run.Dir, run.Stderr = filepath.Join(root, "tools/bench/cedar"), os.Stderr
		var out []byte
		out, err = run.Output()
		if err == nil {
			err = json.Unmarshal(out, &ns)
		}
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	return []figure{
		{Name: "deciding among 1,000 grants", Value: ns["many"] / 1000, Unit: "µs"},
		{Name: "1,000 grants / 10 grants", Value: ns["many"] / ns["few"], Unit: "times", Target: 2},
		{Name: "cedar-go / ours", Value: ns["cedar"] / ns["many"], Unit: "times", Least: 1},
	}
}
