package mcpimport

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/host/disk"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/worker/sandbox/space"
)

var packageSpec = regexp.MustCompile(`^((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)(?:@[\w.^~*+-]+)?$`)

// npx is what a command line of npx asks for.
type npx struct {
	spec, name string // of the package, with and without its version
	program    string // of those that it has, or ""
	args       []string
}

func parseNpx(args []string) (n npx, err error) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		flag, value, joined := strings.Cut(args[0], "=")
		args = args[1:]
		switch {
		case slices.Contains([]string{"-y", "--yes", "-q", "--quiet", "--silent", "--"}, flag):
		case flag == "--package" && joined:
			n.spec = value
		case (flag == "-p" || flag == "--package") && len(args) > 0:
			n.spec, args = args[0], args[1:]
		default:
			return n, fmt.Errorf("npx is given %.30s, which is not imported; remove it", flag)
		}
	}
	if len(args) == 0 {
		return n, errors.New("npx is given no package")
	}
	n.program, n.args = args[0], args[1:]
	if n.spec == "" {
		n.spec, n.program = n.program, ""
	}
	m := packageSpec.FindStringSubmatch(n.spec)
	if m == nil {
		return n, errors.New("only a package of the registry can be fetched, as NAME or NAME@VERSION; install any other yourself, and run it with node")
	}
	n.name = m[1]
	return n, nil
}

// asRemote returns the remote server that mcp-remote would bridge to.
func (n npx) asRemote(env map[string]scalar) (e entry, ok bool) {
	if n.name != "mcp-remote" || len(n.args) == 0 {
		return e, false
	}
	e.URL, e.Headers = n.args[0], map[string]scalar{}
	for i, arg := range n.args[1:] {
		if n.args[i] != "--header" {
			continue
		}
		for name, value := range env {
			arg = strings.ReplaceAll(arg, "${"+name+"}", string(value))
		}
		name, value, _ := strings.Cut(arg, ":")
		e.Headers[name] = scalar(strings.TrimSpace(value))
	}
	return e, true
}

// addPackage fetches a package, and has the server run its program.
func (i *Importer) addPackage(ctx context.Context, s *server, n npx) error {
	dir := plugin.PackageDir(i.Config, s.Name)
	if err := errors.Join(space.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	s.Dir = disk.Resolve(dir)
	if err := i.fetch(ctx, s.Dir, n.spec); err != nil {
		return err
	}
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	home := path.Join("node_modules", n.name)
	var manifest struct {
		Version string
		Bin     json.RawMessage
	}
	text, _ := fs.ReadFile(root.FS(), path.Join(home, "package.json")) // Then it has no program.
	_ = json.Unmarshal(text, &manifest)
	program := programOf(manifest.Bin, n)
	if !filepath.IsLocal(program) {
		return fmt.Errorf("the package %s does not say which program to run; name one, as in: npx -p PACKAGE PROGRAM", n.name)
	}
	s.Argv = slices.Concat([]string{"node", path.Join(home, program)}, s.Argv)
	s.note("it is version %.40s of %s", manifest.Version, n.name)

	// Without this it writes beside its own code.
	if n.name == "@modelcontextprotocol/server-memory" && len(s.Env) == 0 {
		s.Env = []string{"MEMORY_FILE_PATH=" + space.Data + "/memory.jsonl"}
	}
	return nil
}

// programOf chooses among a package's programs as npx does, or returns "".
func programOf(bin json.RawMessage, n npx) (program string) {
	var byName map[string]string
	if err := json.Unmarshal(bin, &byName); err != nil {
		_ = json.Unmarshal(bin, &program) // It may have none.
		return program
	}
	distinct := slices.Compact(slices.Sorted(maps.Values(byName)))
	if n.program != "" {
		return byName[n.program]
	}
	if len(distinct) == 1 {
		return distinct[0]
	}
	return byName[path.Base(n.name)]
}

// addProgram has the server run a script or a program that is on this machine, and returns the rest of its arguments.
func (s *server) addProgram(e entry) (args []string, err error) {
	file, args := e.Command, e.Args
	if interpreter := filepath.Base(file); len(args) > 0 && (interpreter == "node" || strings.HasPrefix(interpreter, "python")) {
		if interpreter == "python" {
			interpreter = "python3"
		}
		s.Argv, file, args = []string{interpreter}, args[0], args[1:]
	}
	if !filepath.IsAbs(file) && filepath.IsAbs(e.Cwd) && (s.Argv != nil || strings.Contains(file, "/")) {
		file = filepath.Join(e.Cwd, file)
	}
	if !filepath.IsAbs(file) {
		return nil, fmt.Errorf("%.40s is not imported: only npx, a script for node or python by its full path, and a compiled program in a folder of its own are; install it in a folder, and name that", e.Command)
	}
	file = disk.Resolve(file)
	s.Dir = filepath.Dir(file)
	for dir := s.Dir; dir != "/" && slices.Equal(s.Argv, []string{"node"}); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "node_modules")); err == nil && !strings.Contains(dir+"/", "/node_modules/") {
			s.Dir = dir
			break
		}
	}
	s.Argv = append(s.Argv, "."+strings.TrimPrefix(file, s.Dir))
	return args, nil
}
