package disk

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// Walk goes along an absolute path a name at a time, as the kernel does. At each name, its user moves At there or calls Follow.
type Walk struct {
	At   string   // the folder that has been reached
	Rest []string // the names still to come

	links int
}

// NewWalk returns a Walk that is at the root.
func NewWalk(path string) *Walk { return &Walk{At: "/", Rest: strings.Split(path, "/")} }

// Next takes the next name, and looks at it without following it.
func (w *Walk) Next() (path string, info fs.FileInfo, err error) {
	path, w.Rest = filepath.Join(w.At, w.Rest[0]), w.Rest[1:]
	info, err = os.Lstat(path)
	return path, info, err
}

// Follow puts the target of the link that Next has found before the rest.
func (w *Walk) Follow(link string) error {
	w.links++
	if w.links > maxLinks {
		return fmt.Errorf("%s leads through too many links", link)
	}
	target, err := os.Readlink(link)
	if err != nil {
		return err
	}
	w.Rest = append(strings.Split(target, "/"), w.Rest...)
	if filepath.IsAbs(target) {
		w.At = "/"
	}
	return nil
}
