package files

import (
	"errors"
	"log/slog"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// OpenRoot pins a workspace's root for whoever mounts it, or gives it to a worker. The file can be named in calls, but not read.
func OpenRoot(root string) (*os.File, error) {
	dir, err := openRoot(root)
	if err != nil {
		return nil, err
	}
	return dir.file, nil
}

// TryRoot is OpenRoot, but returns nil on failure and logs nothing.
func TryRoot(root string) *os.File {
	dir, err := walkToRoot(root)
	if err != nil {
		return nil
	}
	return dir.file
}

func openRoot(root string) (*node, error) {
	dir, err := walkToRoot(root)
	if err != nil {
		slog.Error("a workspace's root is not a folder that the broker can open", "root", root, "error", err)
		return nil, effect.Refuse(reasons.WorkspaceUnavailable, "the broker cannot open your workspace; an administrator should look at its log")
	}
	return dir, nil
}

// walkToRoot pins a workspace's root. Whoever can write to a folder above it could put a link
// to the broker's secrets in its place, so only links in folders that are root's alone are followed.
func walkToRoot(root string) (*node, error) {
	dir, err := openAt(unix.AT_FDCWD, "/", pin, 0)
	links := 0
	for names := split(root); err == nil && len(names) > 0; {
		var next *node
		next, err = dir.child(names[0])
		names = names[1:]
		if err == nil && next.isLink() {
			links++
			var ahead []string
			next, ahead, err = followRootsLink(dir, next, links)
			names = append(ahead, names...)
		}
		dir.close()
		dir = next
	}
	if err == nil && !dir.IsDir() {
		dir.close()
		return nil, unix.ENOTDIR
	}
	return dir, err
}

// followRootsLink closes the nth link of a path, and returns the folder and the names that take its place.
func followRootsLink(dir, link *node, n int) (from *node, names []string, err error) {
	defer link.close()
	if n > maxLinks || dir.stat().Uid != 0 || dir.Mode()&0o022 != 0 {
		return nil, nil, errors.New("its path holds a link that an account other than root could change; give the real path")
	}
	target, err := link.target()
	if err != nil {
		return nil, nil, err
	}
	start := "."
	if path.IsAbs(target) {
		start = "/"
	}
	from, err = dir.child(start)
	return from, split(target), err
}
