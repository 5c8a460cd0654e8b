package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/host/disk"
	"countersign/internal/worker/sandbox"
)

// pins returns the mounts that keep an agent from changing what runs outside even while it works:
// the hooks and the configuration of its workspace's own repository, and Countersign's programs if they lie there.
func pins(workspace string, folder *os.File) (all []sandbox.Bind) {
	root, err := os.OpenRoot(fmt.Sprintf("/proc/self/fd/%d", folder.Fd()))
	if err != nil {
		return nil // It cannot be listed, let alone written.
	}
	defer root.Close()

	fixed := []string{".git"}
	if info, err := root.Lstat(".git"); err == nil && info.IsDir() {
		_ = root.Mkdir(".git/hooks", 0o777) // Usually it is there.
		// guard "run: the repository's hooks and config are read-only"
		fixed = []string{".git/hooks", ".git/config"}
	}
	for _, name := range []string{"approve", "broker", "gateway", "kill", "mcp", "request", "run", "verify"} {
		if program := Sibling(name); disk.Within(program, workspace) {
			fixed = append(fixed, strings.TrimPrefix(program, workspace+"/"))
		}
	}

	for _, name := range fixed {
		// Each folder above is pinned too, or it could be renamed and made anew.
		steps := strings.Split(name, "/")
		for n := 1; n <= len(steps); n++ {
			at := filepath.Join(steps[:n]...)
			path := filepath.Join(workspace, at)
			if slices.ContainsFunc(all, func(b sandbox.Bind) bool { return b.Path == path }) {
				continue
			}
			source := openPlain(root, at)
			if source == nil {
				break
			}
			all = append(all, sandbox.Bind{Source: source, Path: path, Writable: n < len(steps)})
		}
	}
	return all
}

// openPlain opens a file or a folder, and returns nil for anything else.
func openPlain(root *os.Root, name string) *os.File {
	if info, err := root.Lstat(name); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return nil
	}
	f, _ := root.Open(name) // One that this account cannot read is left as it is.
	return f
}
