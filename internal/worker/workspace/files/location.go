package files

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

const (
	maxLinks = 40
	maxDepth = 64
	// stagingPrefix starts the name of a file that is being written. No request may name
	// one, or it could replace what a person approved just before that is renamed.
	stagingPrefix = ".countersign-"
)

var (
	errOutside  = effect.Refuse(reasons.OutsideWorkspace, "that leads out of the workspace; give a path below its root")
	errNotFound = effect.Refuse(reasons.NotFound, "there is no such file or folder")
	errChanged  = effect.Refuse(reasons.Changed, "the path changed after it was decided on, so nothing was done; look again, then ask again")
)

// location is the result of walking a path as far as it exists, without following a link.
type location struct {
	dir   *node    // the last folder on the way
	names []string // the rest of the path, below dir
	leaf  *node    // what names[0] is; nil if there is nothing
}

func (p *location) close() {
	p.dir.close()
	p.leaf.close()
}

// found reports whether the whole path exists.
func (p *location) found() bool { return p.leaf != nil && len(p.names) == 1 }

// walk walks a clean path down from the root, and stops at the first name that is not a folder.
func walk(root, clean string) (*location, error) {
	dir, err := openRoot(root)
	if err != nil {
		return nil, err
	}
	p := &location{dir: dir, names: split(clean)}
	for {
		p.leaf, err = p.dir.child(p.names[0])
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return p, nil
		case err != nil:
			p.close()
			return nil, err
		case len(p.names) == 1 || !p.leaf.IsDir():
			return p, nil
		}
		p.dir.close()
		p.dir, p.names = p.leaf, p.names[1:]
	}
}

// relativeTo returns the canonical form of a path relative to the root. It removes ..
// without looking at the disk, or a/../b would tell whether a exists.
func relativeTo(root, p string) (string, error) {
	p = path.Clean(p)
	if path.IsAbs(p) {
		rest, ok := strings.CutPrefix(p+"/", strings.TrimSuffix(path.Clean(root), "/")+"/")
		if !ok {
			return "", errOutside
		}
		p = path.Clean(rest)
	}
	switch names := split(p); {
	// guard "files: a path stays below the root"
	case names[0] == "..":
		return "", errOutside
	case len(names) > maxDepth:
		return "", effect.Refuse(reasons.InvalidPath, "that path is more than %d folders deep", maxDepth)
	case slices.ContainsFunc(names, func(name string) bool { return !validName(name) }):
		return "", effect.Refuse(reasons.InvalidPath, "each name in a path must be one line of UTF-8 text, of at most 255 bytes, that does not start with %s", stagingPrefix)
	}
	return p, nil
}

// validName reports whether a name is the same after passing through JSON, the log and a person's screen.
func validName(name string) bool {
	return len(name) <= 255 && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl) && !strings.HasPrefix(name, stagingPrefix)
}
