package files

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// node is a file, folder or link that is pinned by an open descriptor, so renaming cannot swap it for another.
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
	}
	if err != nil {
		return nil, err
	}
	n := &node{file: os.NewFile(uintptr(fd), name)}
	n.FileInfo, err = n.file.Stat()
	if err != nil {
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

func split(p string) []string { return strings.FieldsFunc(p, func(r rune) bool { return r == '/' }) }

func (n *node) sync() error {
	dir, err := n.open()
	if err != nil {
		return err
	}
	defer dir.close()
	return dir.file.Sync()
}
