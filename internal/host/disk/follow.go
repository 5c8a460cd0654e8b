package disk

import (
	"errors"
	"io/fs"
)

// Follow is filepath.EvalSymlinks for an absolute path, or a link's target, that may not exist yet.
// It follows no link below untrusted, unless that is "".
func Follow(path, untrusted string) (string, error) {
	w := NewWalk(path)
	for len(w.Rest) > 0 {
		next, info, err := w.Next()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 || Within(w.At, untrusted) {
			w.At = next
		} else if err := w.Follow(next); err != nil {
			return "", err
		}
	}
	return w.At, nil
}
