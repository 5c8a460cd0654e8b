package files

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// createMode is the mode of a new file or folder.
type createMode struct {
	mode     fs.FileMode
	narrowed bool // by its folder's default ACL, which the kernel applies
}

// createModeIn gives a new file or folder the permissions of its parent, but never lets everyone write.
func createModeIn(dir *node, isFolder bool) (createMode, error) {
	parent, err := dir.open()
	if err != nil {
		return createMode{}, err
	}
	defer parent.close()
	size, err := unix.Fgetxattr(parent.fd(), defaultACL, nil)
	hasACL := err == nil && size > 0
	switch {
	case hasACL && isFolder:
		return createMode{dir.Mode().Perm() | 0o700, true}, nil
	case hasACL:
		return createMode{0o666, true}, nil
	case isFolder:
		return createMode{mode: dir.Mode()&0o775 | 0o700}, nil
	}
	return createMode{mode: dir.Mode()&0o664 | 0o600}, nil
}

// finish restores the bits that the umask removed. A worker's umask is 0, so it never gets as far as
// the chmod, which its seccomp filter would refuse for a setgid folder.
func (b createMode) finish(n *node) error {
	if b.narrowed || n.Mode().Perm() == b.mode {
		return nil
	}
	return n.file.Chmod(b.mode | n.Mode()&fs.ModeSetgid)
}
