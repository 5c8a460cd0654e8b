package account

import (
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"countersign/internal/host/disk"
)

// Access judges from owners and mode bits what one account could do to paths.
// It does not read access control lists, so where a file has one it assumes
// that the account has the list's mask.
type Access struct {
	uid    uint32
	groups []uint32
}

// AccessOf returns the Access of an account.
func AccessOf(uid uint32) Access { return Access{uid, Groups(uid)} }

// step is a file or folder on the way to a path.
type step struct {
	path string
	mode fs.FileMode
	uid  uint32
	gid  uint32
}

// walk returns everything that the kernel passes through to open path, links included. The last is the file itself.
func walk(path string) (steps []step, err error) {
	path, err = filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	for w := disk.NewWalk(path); len(w.Rest) > 0; {
		next, info, err := w.Next()
		if err != nil {
			return nil, err
		}
		st := info.Sys().(*syscall.Stat_t)
		steps = append(steps, step{next, info.Mode(), st.Uid, st.Gid})
		if info.Mode()&fs.ModeSymlink == 0 {
			w.At = next
		} else if err := w.Follow(next); err != nil {
			return nil, err
		}
	}
	return steps, nil
}

// The permission bits, as they are for others.
const (
	mayRead  = 4
	mayWrite = 2
	mayEnter = 1
)

// may reports whether the account has a permission, or as the owner could give itself that.
func (a Access) may(s step, bit fs.FileMode) bool {
	if a.uid == 0 || a.uid == s.uid {
		return true
	}
	link := s.mode&fs.ModeSymlink != 0
	return !link && (s.mode&bit != 0 || s.mode&(bit<<3) != 0 && (slices.Contains(a.groups, s.gid) || hasACL(s.path)))
}

// Route is the way to a path, read from the disk once so that many accounts can be judged against it.
type Route struct {
	Path   string
	steps  []step // as the path is written, links included
	direct []step // to where it leads
	err    error
}

// RouteTo reads the way to a path.
func RouteTo(path string) Route {
	r := Route{Path: path}
	r.steps, r.err = walk(path)
	if r.err == nil {
		r.direct, r.err = walk(r.steps[len(r.steps)-1].path)
	}
	return r
}

// ChangeableBy returns a file or folder through which the account could change what the path holds, or "".
func (r Route) ChangeableBy(a Access) (string, error) {
	for i, s := range r.steps {
		// In a sticky folder, such as /tmp, only an entry's owner can replace it.
		guarded := s.mode&fs.ModeSticky != 0 && s.uid != a.uid && i < len(r.steps)-1
		if a.may(s, mayWrite) && !guarded {
			return s.path, nil
		}
	}
	return "", r.err
}

// ReadableBy reports whether the account could read the path.
func (r Route) ReadableBy(a Access) (bool, error) {
	if r.err != nil {
		return false, r.err
	}
	last := len(r.direct) - 1
	return a.may(r.direct[last], mayRead) && !slices.ContainsFunc(r.direct[:last], func(s step) bool { return !a.may(s, mayEnter) }), nil
}

// Change is ChangeableBy, for one account.
func (a Access) Change(path string) (string, error) { return RouteTo(path).ChangeableBy(a) }
