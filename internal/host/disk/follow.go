package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Follow is filepath.EvalSymlinks for an absolute path, or a link's target, that may not exist yet.
// It follows no link below untrusted, unless that is "".
func Follow(path, untrusted string) (string, error) {
	at, links := "/", 0
	for path != "" {
		var name string
		name, path, _ = strings.Cut(path, "/")
		next := filepath.Join(at, name)
		info, err := os.Lstat(next)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 || Within(at, untrusted) {
			at = next
			continue
		}
		to, err := os.Readlink(next)
		links++
		if err != nil || links > maxLinks {
			return "", errors.Join(err, fmt.Errorf("the link %s leads to no end", next))
		}
		path = to + "/" + path
		if filepath.IsAbs(to) {
			at = "/"
		}
	}
	return at, nil
}
