//go:build linux && (amd64 || arm64)

package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"countersign/internal/host/disk"
)

// check refuses a spec that is malformed, or whose mounts overlap.
func (s Spec) check() error {
	if len(s.Argv) == 0 {
		return errors.New("the program has no argv")
	}
	if m := s.Limits; min(int64(m.CPU), m.Memory, m.TotalMemory, m.FileSize, int64(m.Processes)) < 0 {
		return errors.New("a limit is negative")
	}
	for _, path := range s.Hide {
		if path != filepath.Clean(path) {
			return fmt.Errorf("%q is not a clean path", path)
		}
	}
	for _, path := range append([]string{s.Path, cmp.Or(s.Dir, "/")}, s.Hide...) {
		if !filepath.IsAbs(path) {
			return fmt.Errorf("%q is not an absolute path", path)
		}
	}
	var places []string
	for _, b := range s.Binds {
		places = append(places, b.Path)
	}
	for _, f := range s.Files {
		if f.Content == nil || disk.Within(f.Path, "/tmp") {
			return fmt.Errorf("%q needs frozen content and a place outside /tmp, which the program can change", f.Path)
		}
		if !s.showsReadOnly(f.Path) {
			places = append(places, f.Path)
		}
	}
	for i, path := range places {
		if !filepath.IsAbs(path) || path != filepath.Clean(path) || path == "/" || disk.Within(path, "/proc", "/dev") {
			return fmt.Errorf("nothing can be placed at %q; use a clean absolute path outside /proc and /dev", path)
		}
		for _, other := range places[:i] {
			if disk.Within(path, other) || disk.Within(other, path) {
				return fmt.Errorf("%q and %q overlap; give each its own place", other, path)
			}
		}
	}
	return nil
}

// showsReadOnly reports whether a path lies below a read-only bind.
func (s Spec) showsReadOnly(path string) bool {
	return path == filepath.Clean(path) && slices.ContainsFunc(s.Binds, func(b Bind) bool { return !b.Writable && path != b.Path && disk.Within(path, b.Path) })
}
