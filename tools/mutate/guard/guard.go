// Package guard lists the security guards in the code, how to remove each, and the test that must then fail.
package guard

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/BurntSushi/toml"
)

//go:embed guards.toml
var list string

// Guard is one check in the code. Paths start at the module's folder.
type Guard struct {
	Name     string
	File     string
	Text     string // occurs once in File
	With     string // replaces Text; without it, Text is a condition that is made false
	Package  string // the folder of Test
	Test     string
	Programs []string // those in cmd to build again, if Test runs the built programs
}

// All returns the guards.
func All() ([]Guard, error) {
	var file struct{ Guard []Guard }
	meta, err := toml.Decode(list, &file)
	if err == nil && len(meta.Undecoded()) > 0 {
		err = fmt.Errorf("guards.toml: unknown keys %v", meta.Undecoded())
	}
	return file.Guard, err
}

// Removed returns the guard's file without the guard.
func (g Guard) Removed(root string) (string, error) {
	source, err := os.ReadFile(filepath.Join(root, g.File))
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), g.Text); n != 1 {
		return "", fmt.Errorf("%s holds %q %d times, not once; bring tools/mutate/guard/guards.toml up to date", g.File, g.Text, n)
	}
	with := g.With
	if with == "" {
		with = "(false && (" + g.Text + "))" // What the condition uses stays in use, so the file still compiles.
	}
	return strings.Replace(string(source), g.Text, with, 1), nil
}
