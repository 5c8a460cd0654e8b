// Package testbed runs the built programs as a real installation would: the
// broker, agents and operators under separate accounts, with simulated
// providers. Tests and the development tools use it; no installed program does.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Bin is the folder of the built programs, once Build has returned.
var Bin string

// Root returns the module's folder.
func Root() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "countersign").Output()
	return strings.TrimSpace(string(out)), err
}

// Build builds the programs into a temporary folder that every account can read,
// unless COUNTERSIGN_BIN names one that holds them, and returns a function that cleans up.
func Build() (remove func(), err error) {
	Bin = os.Getenv("COUNTERSIGN_BIN")
	if Bin != "" {
		return func() {}, nil
	}
	Bin, err = publicTemp("cs-bin-")
	if err != nil {
		return nil, err
	}
	remove = func() { _ = os.RemoveAll(Bin) }
	build := exec.Command("go", "build", "-o", Bin+string(filepath.Separator), "countersign/cmd/...")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		remove()
		return nil, fmt.Errorf("go build: %w\n%s", err, out)
	}
	return remove, nil
}

// publicTemp avoids TMPDIR, which other accounts may be unable to enter and which may be too long for a socket.
func publicTemp(prefix string) (string, error) {
	dir, err := os.MkdirTemp("/tmp", prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// Main is the body of a TestMain.
func Main(m interface{ Run() int }) int {
	remove, err := Build()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer remove()
	return m.Run()
}
