// Package mutant builds programs and tests with one guard removed, and leaves the source as it is.
// scripts/mutate runs a guard's test on the result, and scripts/evidence the conformance procedures.
package mutant

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"countersign/tools/mutate/guard"
)

// Source is a module's source, with or without one guard.
type Source struct {
	root    string
	overlay string // the file that tells go to replace the guard's file, if any
}

// Unchanged returns the source of the module in root.
func Unchanged(root string) Source { return Source{root: root} }

// Without returns the source with a guard removed. It keeps two files in dir, which must outlive every build.
func Without(root string, g guard.Guard, dir string) (Source, error) {
	text, err := g.Removed(root)
	if err != nil {
		return Source{}, err
	}
	edited := filepath.Join(dir, "source")
	if err := os.WriteFile(edited, []byte(text), 0o600); err != nil {
		return Source{}, err
	}
	index, _ := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(root, g.File): edited}}) // Strings always encode.
	s := Source{root: root, overlay: filepath.Join(dir, "overlay.json")}
	return s, os.WriteFile(s.overlay, index, 0o600)
}

// Environment returns the variables by which a test that builds a program of its own builds it from this source.
func (s Source) Environment() []string {
	if s.overlay == "" {
		return nil
	}
	return []string{"GOFLAGS=" + strings.TrimSpace(os.Getenv("GOFLAGS")+" -overlay="+s.overlay)}
}

// BuildTest compiles the tests of a package, given by its folder, into the file out.
func (s Source) BuildTest(pkg, out string) error {
	return s.compile("test", "-c", "-vet=off", "-o", out, "./"+pkg)
}

// Build compiles main packages into dir.
func (s Source) Build(dir string, packages ...string) error {
	return s.compile("build", append([]string{"-o", dir + "/"}, packages...)...)
}

// Rebuild fills dir with the programs in the folder built. It compiles only the named ones again, and links to the rest.
func (s Source) Rebuild(dir, built string, names []string) error {
	built, err := filepath.Abs(built)
	if err != nil {
		return err
	}
	programs, err := os.ReadDir(built)
	if err != nil {
		return err
	}
	for _, program := range programs {
		if slices.Contains(names, program.Name()) {
			continue
		}
		if err := link(filepath.Join(built, program.Name()), filepath.Join(dir, program.Name())); err != nil {
			return err
		}
	}
	var packages []string
	for _, name := range names {
		packages = append(packages, "./cmd/"+name)
	}
	return s.Build(dir, packages...)
}

// link prefers a hard link, with which a program finds the mutant beside itself. That fails across file systems.
func link(from, to string) error {
	if err := os.Link(from, to); err == nil {
		return nil
	}
	return os.Symlink(from, to)
}

// compile runs go. Each mutant recompiles every package that imports the changed one and then links,
// so debugging information is left out and the compiler collects its garbage less often.
func (s Source) compile(verb string, args ...string) error {
	flags := []string{verb, "-buildvcs=false", "-ldflags=-s -w", "-gcflags=./...=-dwarf=false"}
	if s.overlay != "" {
		flags = append(flags, "-overlay="+s.overlay)
	}
	cmd := exec.Command("go", append(flags, args...)...)
	cmd.Dir = s.root
	cmd.Env = append(os.Environ(), "GOGC=400")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}
