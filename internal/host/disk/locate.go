package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// Locate returns where the folder at an absolute path is. It follows only links
// that lie in a folder that is root's alone, so no other account can steer it.
//
// It stops at any other link, or at a file, and says so in the error; the path
// that it returns then has the remaining names as they were written. A name that
// is missing, or that this account may not look at, ends the walk with no error.
func Locate(path string) (string, error) {
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		info, err := os.Lstat(next)
		if err == nil && info.IsDir() {
			at = next
			continue
		}
		written := filepath.Join(next, filepath.Join(rest...))
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
			return written, nil
		case err != nil:
			return written, err
		case info.Mode()&fs.ModeSymlink == 0:
			return written, fmt.Errorf("%s is not a folder", next)
		// guard "workspaces: only root's links are followed"
		case !onlyRootChanges(at):
			return written, fmt.Errorf("%s is a link that an account other than root could change", next)
		case links == maxLinks:
			return written, fmt.Errorf("%s leads through too many links", next)
		}
		target, err := os.Readlink(next)
		if err != nil {
			return written, err
		}
		links++
		rest = append(strings.Split(target, "/"), rest...)
		if filepath.IsAbs(target) {
			at = "/"
		}
	}
	return at, nil
}

func onlyRootChanges(dir string) bool {
	var st syscall.Stat_t
	err := syscall.Lstat(dir, &st)
	return err == nil && st.Mode&syscall.S_IFMT == syscall.S_IFDIR && st.Uid == 0 && st.Mode&0o022 == 0
}
