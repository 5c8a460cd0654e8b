// Release1 writes testdata/release1, by building release 1 from git's history and running it against
// the simulators. It needs root, git, gcc and PostgreSQL. No test runs it.
//
//	go run ./tools/release1 PART...
package main

import (
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"countersign/test/release"
	"countersign/test/testbed"
)

const commit = "bed7c52"

// parts are what can be written. Each is given the folder of release 1's source.
var parts = map[string]func(t testbed.T, source string){
	"ledgers": func(t testbed.T, _ string) {
		compilePlugin(t)
		within(func(t testbed.T) { storeLedger(t, release.SQLite) })
		within(func(t testbed.T) { storeLedger(t, release.Postgres) })
	},
	"demo": storeDemoLedger,
	"api": func(t testbed.T, source string) {
		lines, err := release.API(source)
		must(t, err)
		storeListing(t, "api.txt", lines)
	},
	"flags":  func(t testbed.T, source string) { storeListing(t, "flags.txt", release.Flags(t, source)) },
	"output": func(t testbed.T, _ string) { storeListing(t, "output.txt", release.Story(t)) },
}

func storeListing(t testbed.T, name string, lines []string) {
	slices.Sort(lines)
	folder{t, release.Path(t)}.write(name, strings.Join(slices.Compact(lines), "\n")+"\n")
}

func main() {
	log.SetFlags(0)
	names := os.Args[1:]
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return parts[name] == nil }) {
		log.Fatalf("usage: go run ./tools/release1 PART..., where a part is one of %v", slices.Sorted(maps.Keys(parts)))
	}
	within(func(t testbed.T) {
		source := buildRelease(t)
		for _, name := range names {
			parts[name](t, source)
		}
	})
}

// buildRelease points the testbed at release 1's programs, and returns the folder of their source.
func buildRelease(t testbed.T) string {
	source, err := os.MkdirTemp("/tmp", "cs-release1-source-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(source) })
	must(t, os.Chmod(source, 0o755))
	shell(t, `git archive "$1" | tar -x -C "$2" && CGO_ENABLED=0 go -C "$2" build -trimpath -buildvcs=false -o bin/ ./cmd/...`, commit, source)
	testbed.Bin = filepath.Join(source, "bin")
	return source
}

func compilePlugin(t testbed.T) {
	shell(t, `mkdir -p "$1" && gcc -Os -s -Wall -Werror -o "$1/tiny" tools/release1/testdata/plugin.c`, release.Path(t, "plugin"))
}

// shell runs a script in the module's folder.
func shell(t testbed.T, script string, args ...string) {
	root, err := testbed.Root()
	must(t, err)
	cmd := exec.Command("sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Dir, cmd.Stderr = root, os.Stderr
	must(t, cmd.Run())
}

func must(t testbed.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// folder is a folder of testdata/release1 that is being written.
type folder struct {
	t    testbed.T
	path string
}

func (f folder) write(name, content string) {
	path := filepath.Join(f.path, name)
	must(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(f.t, os.WriteFile(path, []byte(content), 0o644))
}

func (f folder) copy(name, from string) {
	data, err := os.ReadFile(from)
	must(f.t, err)
	f.write(name, string(data))
}

// within runs do as a test would be run. A failure panics once do's cleanups have run, so that the caller's run too.
func within(do func(testbed.T)) {
	if err := testbed.Outside(do); err != nil {
		panic(err)
	}
}
