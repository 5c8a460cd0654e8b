package doctor

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// readOnlyForService reports whether this account can write to dir, and the process that listens on socket, with the mounts that it sees, cannot.
func readOnlyForService(socket, dir string) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: socket}); err != nil {
		return false
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return false
	}
	view := fmt.Sprintf("/proc/%d/root/", peer.Pid)
	return unix.Access(view, unix.X_OK) == nil && unix.Access(dir, unix.W_OK) == nil && unix.Access(view+dir, unix.W_OK) != nil
}
