package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
)

// Locate returns where the folder at an absolute path is. It follows only links
// that lie in a folder that is root's alone, so no other account can steer it.
//
// It stops at any other link, or at a file, and says so in the error; the path
// that it returns then has the remaining names as they were written. A name that
// is missing, or that this account may not look at, ends the walk with no error.
func Locate(path string) (string, error) {
	w := NewWalk(path)
	for len(w.Rest) > 0 {
		next, info, err := w.Next()
		if err == nil && info.IsDir() {
			w.At = next
			continue
		}
		written := filepath.Join(next, filepath.Join(w.Rest...))
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
			return written, nil
		case err != nil:
			return written, err
		case info.Mode()&fs.ModeSymlink == 0:
			return written, fmt.Errorf("%s is not a folder", next)
		// guard "workspaces: only root's links are followed"
		case !onlyRootChanges(w.At):
			return written, fmt.Errorf("%s is a link that an account other than root could change", next)
		}
		if err := w.Follow(next); err != nil {
			return written, err
		}
	}
	return w.At, nil
}

func onlyRootChanges(dir string) bool {
	var st syscall.Stat_t
	err := syscall.Lstat(dir, &st)
	return err == nil && st.Mode&syscall.S_IFMT == syscall.S_IFDIR && st.Uid == 0 && st.Mode&0o022 == 0
}
