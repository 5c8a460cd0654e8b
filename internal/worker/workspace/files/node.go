package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// node is a pinned file, folder or link: whatever becomes of its name, it stays the same one.
//
// Every name is opened by itself below a pinned folder, with O_NOFOLLOW. That is how
// os.Root works, but it then follows any link that stays inside the root, even when
// given O_NOFOLLOW. A grant may cover only part of the root, so a name swapped for a
// link after the decision would reach the rest.
type node struct {
	file *os.File
	fs.FileInfo
}

func (n *node) fd() int               { return int(n.file.Fd()) }
func (n *node) stat() *syscall.Stat_t { return n.Sys().(*syscall.Stat_t) }
func (n *node) isLink() bool          { return n.Mode()&fs.ModeSymlink != 0 }

func (n *node) close() {
	if n != nil {
		_ = n.file.Close()
	}
}

func openAt(dir int, name string, flags int, mode uint32) (*node, error) {
	// guard "files: no link is followed after the decision"
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, mode)
	if errors.Is(err, unix.EINTR) {
		return openAt(dir, name, flags, mode)
	} else if err != nil {
		return nil, err
	}
	n := &node{file: os.NewFile(uintptr(fd), name)}
	if n.FileInfo, err = n.file.Stat(); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *node) child(name string) (*node, error) { return openAt(n.fd(), name, pin, 0) }

// open opens a folder for listing or syncing.
func (n *node) open() (*node, error) { return openAt(n.fd(), ".", unix.O_RDONLY|unix.O_DIRECTORY, 0) }

// target returns what a link says.
func (n *node) target() (string, error) {
	buffer := make([]byte, 4096)
	size, err := unix.Readlinkat(n.fd(), "", buffer)
	return string(buffer[:max(size, 0)]), err
}

// OpenRoot pins a workspace's root for whoever mounts it, or gives it to a worker. The file can be named in calls, but not read.
func OpenRoot(root string) (*os.File, error) {
	dir, err := openRoot(root)
	if err != nil {
		return nil, err
	}
	return dir.file, nil
}

// TryRoot is OpenRoot for a caller that leaves it to another to say what is wrong. It returns nil then.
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

func split(p string) []string { return strings.FieldsFunc(p, func(r rune) bool { return r == '/' }) }

// The states of a path that holds no file. A file's is the hash of its content.
const (
	absent = "absent"
	folder = "folder"
)

func hashOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// snapshot is what a path held when it was read.
type snapshot struct {
	state   string
	content []byte // of a file that has at most maxContent bytes
	size    int64
	access  access
}

var errTooLarge = effect.Refuse(reasons.OverLimit, "the file is larger than your grant allows, or than the 4 MiB that can be read or written")

// usable says why what is pinned at a place is not a plain file of at most limit bytes.
func (p *place) usable(limit int64) error {
	switch {
	case p.leaf.IsDir():
		return effect.Refuse(reasons.IsAFolder, "that is a folder; name a file")
	case p.leaf.isLink():
		return errChanged
	case !p.leaf.Mode().IsRegular():
		return effect.Refuse(reasons.SpecialFile, "that is a pipe, a socket or a device, which the broker does not touch")
	case p.leaf.stat().Nlink > 1:
		return effect.Refuse(reasons.HardLink, "that file has another name, which may be outside your grant; work on a copy of it")
	case p.leaf.Size() > limit:
		return errTooLarge
	}
	return nil
}

// load reads the file that is pinned at a place, if it is usable.
func (p *place) load(ctx context.Context, limit int64) (s snapshot, err error) {
	if err := p.usable(limit); err != nil {
		return s, err
	}
	f, err := openAt(p.dir.fd(), p.names[0], unix.O_RDONLY, 0)
	if err != nil {
		return s, err
	}
	defer f.close()
	if !os.SameFile(f.FileInfo, p.leaf.FileInfo) || f.stat().Nlink != 1 {
		return s, errChanged
	}
	var content bytes.Buffer
	hash := sha256.New()
	for err == nil {
		var n int64
		to := io.Writer(hash)
		if s.size <= maxContent {
			to = io.MultiWriter(hash, &content)
		}
		n, err = io.CopyN(to, f.file, 256<<10)
		if s.size += n; s.size > limit { // It grew.
			return s, errTooLarge
		} else if ctx.Err() != nil {
			return s, ctx.Err()
		}
	}
	if !errors.Is(err, io.EOF) {
		return s, err
	}
	// A second name that is removed just after the open would leave a count of one.
	again, err := p.dir.child(p.names[0])
	defer again.close()
	if err != nil || !os.SameFile(f.FileInfo, again.FileInfo) || again.stat().Nlink != 1 {
		return s, errChanged
	}
	if s.state = hex.EncodeToString(hash.Sum(nil)); s.size <= maxContent {
		s.content = content.Bytes()
	}
	s.access, err = accessOf(f)
	return s, err
}
