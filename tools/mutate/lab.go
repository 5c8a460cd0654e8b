package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/text/display"
	"countersign/tools/mutate/guard"
)

type verdict string

const (
	killed   verdict = "killed"
	survived verdict = "SURVIVED"
	broken   verdict = "ERROR" // nothing was shown either way
)

// lab builds and tests a module, with and without a guard, in a folder of its own.
type lab struct {
	root, dir string
	made      map[string]error // the unmutated builds and test runs so far
}

func newLab(root string) (*lab, error) {
	// Not in TMPDIR: the tests' other accounts must be able to run what is built here.
	dir, err := os.MkdirTemp("/tmp", "cs-mutate-")
	if err != nil {
		return nil, err
	}
	return &lab{root, dir, map[string]error{}}, os.Chmod(dir, 0o755)
}

func (l *lab) close() { _ = os.RemoveAll(l.dir) }

func (l *lab) once(key string, do func() error) error {
	if _, done := l.made[key]; !done {
		l.made[key] = do()
	}
	return l.made[key]
}

// try returns the verdict on a guard, and the reason. Only a test that passes
// with the guard, and then itself reports a failure without it, kills.
func (l *lab) try(g guard.Guard) (verdict, string) {
	tests, programs := filepath.Join(l.dir, strings.ReplaceAll(g.Package, "/", "-")+".test"), filepath.Join(l.dir, "bin")
	if err := l.control(g, tests, programs); err != nil {
		return broken, "with the guard in place: " + err.Error()
	}
	mutant := filepath.Join(l.dir, "mutant")
	defer os.RemoveAll(mutant)
	overlay, err := l.overlay(g, mutant)
	if err != nil {
		return broken, err.Error()
	}
	if g.Programs == nil {
		tests = filepath.Join(mutant, "test")
		err = l.compile("test", "-c", "-vet=off", overlay, "-o", tests, "./"+g.Package)
	} else {
		err = l.rebuild(g, overlay, programs, mutant)
		programs = mutant
	}
	if err != nil {
		return broken, "the mutant does not build: " + err.Error()
	}
	switch status, out := l.test(g, tests, programs); status {
	case "FAIL":
		return killed, display.Line(display.Cut(strings.ReplaceAll(complaint(out), mutant+"/", ""), 240))
	case "PASS":
		return survived, "it passes without the guard"
	default:
		return broken, "it neither passed nor failed:\n" + out
	}
}

func (l *lab) control(g guard.Guard, tests, programs string) error {
	err := l.once(tests, func() error { return l.compile("test", "-c", "-vet=off", "-o", tests, "./"+g.Package) })
	if err == nil && g.Programs != nil {
		err = l.once(programs, func() error { return l.compile("build", "-o", programs+"/", "./cmd/...") })
	}
	if err != nil {
		return err
	}
	return l.once(tests+" "+g.Test, func() error {
		if status, out := l.test(g, tests, programs); status != "PASS" {
			return errors.New("the test does not run and pass:\n" + out)
		}
		return nil
	})
}

// overlay writes the guard's file, without the guard, into a new folder, and returns the flag that has go use it.
func (l *lab) overlay(g guard.Guard, dir string) (flag string, err error) {
	source, err := g.Removed(l.root)
	if err != nil {
		return "", err
	}
	file, index := filepath.Join(dir, "source"), filepath.Join(dir, "overlay.json")
	replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(l.root, g.File): file}}) // Strings always encode.
	return "-overlay=" + index, errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(file, []byte(source), 0o600), os.WriteFile(index, replace, 0o600))
}

// rebuild fills a folder with the programs, and builds only those that the guard names.
func (l *lab) rebuild(g guard.Guard, overlay, from, to string) error {
	built, err := os.ReadDir(from)
	for _, program := range built {
		if name := program.Name(); slices.Contains(g.Programs, name) {
			err = errors.Join(err, l.compile("build", overlay, "-o", filepath.Join(to, name), "./cmd/"+name))
		} else {
			err = errors.Join(err, os.Link(filepath.Join(from, name), filepath.Join(to, name)))
		}
	}
	return err
}

func (l *lab) compile(verb string, args ...string) error {
	// Linking is most of a mutant's time, and is quicker without symbols.
	cmd := exec.Command("go", append([]string{verb, "-buildvcs=false", "-ldflags=-s -w"}, args...)...)
	cmd.Dir = l.root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// test runs the guard's test, and returns PASS, FAIL, or "" if it skipped, hung, crashed or does not exist.
func (l *lab) test(g guard.Guard, tests, programs string) (status, output string) {
	cmd := exec.Command(tests, "-test.v", "-test.failfast", "-test.timeout=3m", "-test.run=^"+g.Test+"$")
	cmd.Dir = filepath.Join(l.root, g.Package)
	cmd.Env = append(os.Environ(), "COUNTERSIGN_BIN="+programs, "RAPID_NOFAILFILE=true")
	out, err := cmd.CombinedOutput()
	switch output = "\n" + string(out); {
	case strings.Contains(output, "--- SKIP: ") || strings.Contains(output, "\npanic: "):
	case err == nil && strings.Contains(output, "\n--- PASS: "+g.Test+" ("):
		status = "PASS"
	case err != nil && strings.Contains(output, "\n--- FAIL: "+g.Test+" ("):
		status = "FAIL"
	}
	return status, output
}

var logged = regexp.MustCompile(`\w+\.go:\d+: .*`)

// complaint returns the first thing that a test said, so that a reader can see that it failed for the right reason.
func complaint(output string) string { return logged.FindString(output) }
