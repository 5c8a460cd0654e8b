package boundary

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"countersign/internal/host/account"
	"countersign/internal/host/disk"
)

// files is the paths that one check covers.
type files struct {
	paths    []string
	optional []string // a sound installation may lack these
	gaps     []Result // why the list may be incomplete
}

// A probe returns a finding, or nil if the account is kept out.
type probe func(path string) (*Result, error)

func (f files) check(probes ...probe) []Result {
	results := slices.Clone(f.gaps)
	for i, path := range slices.Concat(f.paths, f.optional) {
		for _, try := range probes {
			r, err := try(path)
			if errors.Is(err, fs.ErrNotExist) && i >= len(f.paths) {
				continue
			}
			if err != nil {
				r = new(unchecked(fmt.Sprintf("%s: %v", path, err), "run this on the broker's host, after the broker has started"))
			}
			if r != nil && !slices.Contains(results, *r) {
				results = append(results, *r)
			}
		}
	}
	return results
}

// may asks access(2), which takes access control lists and mounts into account.
// An owner always counts as having access, since it can run chmod.
func may(path string, mode uint32) (bool, error) {
	switch err := unix.Access(path, mode); {
	case err == nil:
		return true, nil
	case errors.Is(err, unix.EROFS):
		return false, nil
	case errors.Is(err, fs.ErrPermission):
		return owns(path), nil
	default:
		return false, err
	}
}

func owns(path string) bool {
	uid, _, err := account.Owner(path)
	return err == nil && uid == account.Self()
}

func readable(path string) (*Result, error) {
	if can, err := may(path, unix.R_OK); !can {
		return nil, bare(err)
	}
	return new(finding("can read "+path, "give it to the broker's account, run chmod go-rwx on it, and replace any secret that it holds")), nil
}

// connectable only asks the kernel, which lets an account connect to a socket that it may write to.
func connectable(path string) (*Result, error) {
	if can, err := may(path, unix.W_OK); !can {
		return nil, bare(err)
	}
	return new(finding("can connect to "+path+", and so could crowd out an approver's kill",
		"give the agent an account that is no approver's, and restart the broker, which sets who may connect")), nil
}

func changeable(path string) (*Result, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	through, err := weakStep(path)
	if through == "" {
		return nil, bare(err)
	}
	detail := "can change " + path
	if through != path {
		detail = "can replace what lies at or below " + through
	}
	return new(finding(detail, "give it to root or the broker's account, and run chmod go-w on it")), nil
}

// bare drops the path from an error, so that two probes of one missing file say the same.
func bare(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

// weakStep follows path as the kernel would, and returns the first file or folder on the way that the account could change.
func weakStep(path string) (string, error) {
	for w := disk.NewWalk(path); len(w.Rest) > 0; {
		next, info, err := w.Next()
		if errors.Is(err, fs.ErrPermission) {
			return "", nil // It cannot enter the folder, nor change any on the way there.
		}
		if parent, _ := may(w.At, unix.W_OK); parent && (err != nil || ownsEntry(next)) {
			return w.At, nil //nolint:nilerr // Even in a sticky folder, it can add an entry or replace its own.
		}
		if err != nil {
			return "", err
		}
		if info.Mode()&fs.ModeSymlink != 0 {
			if err := w.Follow(next); err != nil {
				return "", err
			}
			continue
		}
		guarded := info.Mode()&fs.ModeSticky != 0 && len(w.Rest) > 0 && !owns(next)
		switch can, err := may(next, unix.W_OK); {
		case err != nil:
			return "", err
		case can && !guarded:
			return next, nil
		}
		w.At = next
	}
	return "", nil
}

// ownsEntry is owns for a link itself.
func ownsEntry(path string) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && st.Uid == account.Self() && st.Mode&unix.S_IFMT == unix.S_IFLNK
}
