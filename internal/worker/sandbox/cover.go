//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"countersign/internal/host/disk"
)

// cover hides whatever must be hidden below source, which is mounted at inside.
func (l *layout) cover(source, inside string) error {
	var covered []string
	for _, path := range l.hide {
		if path == source {
			return fmt.Errorf("%s is both shown and hidden", path)
		}
		if !disk.Within(path, source) || disk.Within(path, covered...) {
			continue
		}
		info, err := reachable(path)
		if err != nil {
			return err
		}
		if info == nil {
			continue
		}
		covered = append(covered, path)
		target := filepath.Join(inside, strings.TrimPrefix(path, source))
		if info.IsDir() {
			l.add("--tmpfs", target)
			l.readOnly = append(l.readOnly, target)
		} else {
			l.add("--ro-bind", "/dev/null", target)
		}
	}
	return nil
}

// reachable returns what is at a path to hide, or nil if it needs no cover: this
// account cannot reach it, or it has been replaced with a link since it was named.
func reachable(path string) (fs.FileInfo, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ELOOP):
		return nil, nil
	case err != nil:
		return nil, err
	// guard "sandbox: a hidden path swapped for a link gets no cover"
	case disk.Resolve(path) != path:
		return nil, nil
	case info.Mode()&fs.ModeSymlink != 0: // It leads nowhere.
		return nil, nil
	}
	return info, nil
}
