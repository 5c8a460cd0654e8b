package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"countersign/internal/text/display"
	"countersign/tools/mutate/guard"
	"countersign/tools/mutate/mutant"
)

type verdict string

const (
	killed   verdict = "killed"
	survived verdict = "SURVIVED"
	broken   verdict = "ERROR" // nothing was shown either way
)

// lab builds and tests a module, with and without a guard, in a folder of its own. It is safe for concurrent use.
type lab struct {
	root, dir string
	controls  sync.Map // a func() error for each unmutated build and test run, which does it once
}

func newLab(root string) (*lab, error) {
	// Not in TMPDIR: the tests' other accounts must be able to run what is built here.
	dir, err := os.MkdirTemp("/tmp", "cs-mutate-")
	if err != nil {
		return nil, err
	}
	return &lab{root: root, dir: dir}, os.Chmod(dir, 0o755)
}

func (l *lab) close() { _ = os.RemoveAll(l.dir) }

// once calls do the first time that a key is seen. Every caller waits for it, and gets its result.
func (l *lab) once(key string, do func() error) error {
	first, _ := l.controls.LoadOrStore(key, sync.OnceValue(do))
	return first.(func() error)()
}

// try returns the verdict on a guard, and the reason. A mutant is killed only
// if the test passes with the guard, and itself reports a failure without it.
func (l *lab) try(g guard.Guard) (verdict, string) {
	tests := filepath.Join(l.dir, strings.ReplaceAll(g.Package, "/", "-")+".test")
	programs := filepath.Join(l.dir, "bin")
	if err := l.control(g, tests, programs); err != nil {
		return broken, "with the guard in place: " + err.Error()
	}

	dir, err := os.MkdirTemp(l.dir, "mutant-")
	if err != nil {
		return broken, err.Error()
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		return broken, err.Error()
	}
	source, err := mutant.Without(l.root, g, dir)
	if err != nil {
		return broken, err.Error()
	}
	if g.Programs == nil {
		tests = filepath.Join(dir, "test")
		err = source.BuildTest(g.Package, tests)
	} else {
		err = source.Rebuild(dir, programs, g.Programs)
		programs = dir
	}
	if err != nil {
		return broken, "the mutant does not build: " + err.Error()
	}

	status, out := l.test(g, source, tests, programs)
	switch status {
	case "FAIL":
		return killed, display.Line(display.Cut(strings.ReplaceAll(complaint(out), dir+"/", ""), 240))
	case "PASS":
		return survived, "it passes without the guard"
	}
	return broken, "it neither passed nor failed:\n" + out
}

// control builds the unchanged source, and requires the guard's test to pass on it.
func (l *lab) control(g guard.Guard, tests, programs string) error {
	source := mutant.Unchanged(l.root)
	if err := l.once(tests, func() error { return source.BuildTest(g.Package, tests) }); err != nil {
		return err
	}
	if g.Programs != nil {
		if err := l.once(programs, func() error { return source.Build(programs, "./cmd/...") }); err != nil {
			return err
		}
	}
	return l.once(tests+" "+g.Test, func() error {
		status, out := l.test(g, source, tests, programs)
		if status != "PASS" {
			return errors.New("the test does not run and pass:\n" + out)
		}
		return nil
	})
}

// test runs the guard's test, and returns PASS, FAIL, or "" if it skipped, hung, crashed or does not exist.
func (l *lab) test(g guard.Guard, source mutant.Source, tests, programs string) (status, output string) {
	cmd := exec.Command(tests, "-test.v", "-test.failfast", "-test.timeout=3m", "-test.run=^"+g.Test+"$")
	cmd.Dir = filepath.Join(l.root, g.Package)
	cmd.Env = append(os.Environ(), "COUNTERSIGN_BIN="+programs, "RAPID_NOFAILFILE=true")
	cmd.Env = append(cmd.Env, source.Environment()...)
	out, err := cmd.CombinedOutput()
	output = "\n" + string(out)
	switch {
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
