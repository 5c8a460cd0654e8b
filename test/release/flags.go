package release

import (
	_ "embed"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"countersign/test/testbed"
)

//go:embed flags_describe.go
var describer string

// programs are those that release 1 installed.
var programs = []string{"approve", "broker", "kill", "mcp", "request", "verify"}

// Flags lists the commands and flags of the programs in the module at root. Help does not show a flag's
// type, so it builds them with an overlay that makes each describe its commands in place of running one.
func Flags(t testbed.T, root string) (lines []string) {
	t.Helper()
	b := &testbed.Bed{Installation: testbed.Installation{T: t}}
	dir, err := os.MkdirTemp("", "cs-flags-")
	b.Must(err)
	defer os.RemoveAll(dir)
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		b.Must(os.WriteFile(path, []byte(content), 0o644))
		return path
	}

	cli := filepath.Join(root, "internal", "cli")
	source, err := os.ReadFile(filepath.Join(cli, "cli.go"))
	b.Must(err)
	patched := write("cli.go", string(source))
	b.Edit(patched, "root.ExecuteC()", "describeCommands(root)")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(cli, "cli.go"):      patched,
		filepath.Join(cli, "describe.go"): write("describe.go", strings.Replace(describer, "package release", "package cli", 1)),
	}})
	b.Must(err)

	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", write("overlay.json", string(overlay)), "-o", dir)
	for _, program := range programs {
		build.Args = append(build.Args, "./cmd/"+program)
	}
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	b.Finish(build).Want(0)
	for _, program := range programs {
		lines = append(lines, splitLines(b.Finish(exec.Command(filepath.Join(dir, program))).Want(0).Stdout)...)
	}
	return lines
}

func splitLines(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") }
