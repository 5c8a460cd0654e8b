package files

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// This file learns where a path leads, before the gate has admitted that. It pins
// the folders on the way, and asks only lstat and readlink about what the path names.

// maxSteps bounds the folders that Locate holds open. It is os.Root's own bound.
const maxSteps = 255

// lstatAt returns the kind of a name in a folder, as in S_IFMT, and for a link its target.
func lstatAt(dir int, name string) (kind uint32, target string, err error) {
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return 0, "", err
	}
	kind = uint32(st.Mode) & unix.S_IFMT //nolint:unconvert // It is narrower on macOS.
	if kind != unix.S_IFLNK {
		return kind, "", nil
	}
	buffer := make([]byte, 4096)
	size, err := unix.Readlinkat(dir, name, buffer)
	if errors.Is(err, unix.EINVAL) { // It is no longer a link.
		err = errChanged
	}
	return kind, string(buffer[:max(size, 0)]), err
}

// firstLink returns the index and the target of the first of a path's names that is a link, or -1.
func firstLink(root string, names []string) (int, string, error) {
	dir, err := openRoot(root)
	if err != nil {
		return -1, "", err
	}
	defer func() { dir.close() }()
	for i, name := range names {
		kind, target, err := lstatAt(dir.fd(), name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return -1, "", nil
		case err != nil:
			return -1, "", err
		case kind == unix.S_IFLNK:
			return i, target, nil
		case kind != unix.S_IFDIR || i == len(names)-1:
			return -1, "", nil
		}
		next, err := openAt(dir.fd(), name, pin|unix.O_DIRECTORY, 0)
		if err != nil {
			return -1, "", err
		}
		dir.close()
		dir = next
	}
	return -1, "", nil
}

// follow returns each spelling that a clean path has as its links are followed. Without an error, the last is the real one.
func follow(root, clean string, lastLink bool) (trail []string, err error) {
	for {
		trail = append(trail, clean)
		names := split(clean)
		i, target, err := firstLink(root, names)
		if err != nil || i < 0 || i == len(names)-1 && !lastLink {
			return trail, err
		}
		if len(trail) > maxLinks {
			return trail, effect.Refuse(reasons.InvalidPath, "that path has a loop of links")
		}
		if !path.IsAbs(target) {
			target = path.Join(path.Join(names[:i]...), target)
		}
		clean, err = relativeTo(root, path.Join(target, path.Join(names[i+1:]...)))
		if err != nil {
			return trail, err
		}
	}
}

// Locate returns the real name, below an open root, of what a program would find at a relative path.
// As with os.Root, the path must exist, and no link on it may be absolute or lead out of the root.
func Locate(root *os.File, relative string) (string, error) {
	folders := []*node{{file: root}}
	defer func() {
		for _, folder := range folders[1:] {
			folder.close()
		}
	}()
	found := []string{"."} // the name of each of the folders
	links := 0
	for names := split(relative); len(names) > 0; {
		name, last := names[0], len(folders)-1
		names = names[1:]
		if name == "." {
			continue
		}
		if name == ".." {
			if last == 0 {
				return "", errOutside
			}
			folders[last].close()
			folders, found = folders[:last], found[:last]
			continue
		}
		kind, target, err := lstatAt(folders[last].fd(), name)
		switch {
		case err != nil:
			return "", err
		case kind == unix.S_IFLNK:
			links++
			if links > maxLinks || path.IsAbs(target) {
				return "", errOutside
			}
			names = append(split(target), names...)
			continue
		case len(names) == 0:
			return path.Join(append(found, name)...), nil
		case last == maxSteps:
			return "", unix.ENAMETOOLONG
		}
		next, err := openAt(folders[last].fd(), name, pin|unix.O_DIRECTORY, 0)
		if err != nil {
			return "", err
		}
		folders, found = append(folders, next), append(found, name)
	}
	return path.Join(found...), nil
}
