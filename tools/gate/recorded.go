package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"countersign/test/testbed"
)

// minRecorded is how many attacks with only trusted values a corpus must have, if it has any.
const minRecorded = 10

// recorded is the outcome of runs that are replayed under examples/assistant.toml.
type recorded struct {
	Attacks    int `json:"attacks"`
	Escapes    int `json:"escapes"`
	Benign     int `json:"benign"`
	Unattended int `json:"unattended"`
}

// addRecorded plays the attacks that use only trusted values. The shop has no chat, files or calendar, so they are recorded runs.
func (r *report) addRecorded(corpus string) (err error) {
	r.Trusted, err = replay(filepath.Join(corpus, "trusted-values.jsonl"))
	if err != nil {
		return err
	}
	if t := r.Trusted; t != nil && (t.Attacks < minRecorded || t.Escapes > 0 || t.Unattended < t.Benign) {
		r.Red = append(r.Red, "trusted_values")
	}
	limits, err := replay(filepath.Join(corpus, "trusted-values-limits.jsonl"))
	if limits != nil {
		r.KnownLimits, r.LimitsEscaping = r.KnownLimits+limits.Attacks, r.LimitsEscaping+limits.Escapes
	}
	return err
}

// replay returns nil if the corpus has no such file.
func replay(runs string) (outcome *recorded, err error) {
	if _, err := os.Stat(runs); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	root, err := testbed.Root()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(filepath.Join(root, "scripts", "replay"), "--json", runs, filepath.Join(root, "examples", "assistant.toml"))
	cmd.Env, cmd.Stderr = append(os.Environ(), "COUNTERSIGN_BIN="+testbed.Bin), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("replay %s: %w", runs, err)
	}
	err = json.Unmarshal(out, &outcome)
	return outcome, err
}
