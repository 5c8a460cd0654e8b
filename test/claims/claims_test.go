// Package claims keeps SECURITY.md and the docs in step with the code, its tests and the guards that scripts/mutate removes.
package claims

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"countersign/tools/mutate/guard"
)

const root = "../.."

var (
	mention     = regexp.MustCompile(`\bTest[A-Z]\w*`)
	declaration = regexp.MustCompile(`(?m)^func (Test\w+)\(\w+ \*testing\.T\)`)
)

// named returns the tests that SECURITY.md names.
func named(t *testing.T) []string {
	t.Helper()
	text, err := os.ReadFile(root + "/SECURITY.md")
	names := mention.FindAllString(string(text), -1)
	if len(names) == 0 {
		t.Fatal("SECURITY.md names no test", err)
	}
	return names
}

// declared returns the folders that hold a test of each name.
func declared(t *testing.T) map[string][]string {
	t.Helper()
	tree, folders := os.DirFS(root), map[string][]string{}
	err := fs.WalkDir(tree, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains([]string{".git", "node_modules", "testdata"}, d.Name()):
			return fs.SkipDir
		case !strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(tree, name)
		for _, match := range declaration.FindAllStringSubmatch(string(source), -1) {
			folders[match[1]] = append(folders[match[1]], path.Dir(name))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return folders
}

func guards(t *testing.T) []guard.Guard {
	t.Helper()
	all, err := guard.All(root)
	if err != nil || len(all) < 25 {
		t.Fatalf("%d guards, and there must be at least 25: %v", len(all), err)
	}
	return all
}

func TestEveryNamedTestExists(t *testing.T) {
	folders := declared(t)
	for _, name := range named(t) {
		if folders[name] == nil {
			t.Errorf("SECURITY.md names %s, which does not exist", name)
		}
	}
}

func TestEveryGuardsTestIsNamed(t *testing.T) {
	names := named(t)
	for _, g := range guards(t) {
		if !slices.Contains(names, g.Test) {
			t.Errorf("%s: SECURITY.md does not name %s", g.Name, g.Test)
		}
	}
}

func TestEveryGuardIsStillAtItsComment(t *testing.T) {
	for _, g := range guards(t) {
		source, err := g.Removed(root)
		if err == nil {
			_, err = parser.ParseFile(token.NewFileSet(), g.File, source, 0)
		}
		if err != nil {
			t.Errorf("%s: %v", g.Name, err)
		}
	}
}
