package plugin

import (
	"errors"

	"golang.org/x/sys/unix"
)

// changes is the kernel's word of what has changed in some folders. A nil one watches nothing, and is never quiet.
type changes struct{ fd int } // -1 once it is closed

func newChanges() *changes {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return &changes{fd: fd}
}

func (c *changes) add(folder string) {
	const events = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	if !c.isOpen() {
		return
	}
	if _, err := unix.InotifyAddWatch(c.fd, folder, events|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW); err != nil {
		c.close() // Word of a part is of no use.
	}
}

func (c *changes) isOpen() bool { return c != nil && c.fd >= 0 }

// isQuiet reports whether nothing has changed. After false, it must not be asked again.
func (c *changes) isQuiet() bool {
	if !c.isOpen() {
		return false
	}
	_, err := unix.Read(c.fd, make([]byte, unix.SizeofInotifyEvent+unix.NAME_MAX+1))
	return errors.Is(err, unix.EAGAIN)
}

func (c *changes) close() {
	if c.isOpen() {
		_ = unix.Close(c.fd)
		c.fd = -1
	}
}
