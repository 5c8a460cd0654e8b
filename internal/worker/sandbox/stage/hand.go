//go:build linux && (amd64 || arm64)

package stage

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// handOver makes what must be made inside the sandbox and used outside it, and sends that to the caller.
func (c *child) handOver(p *Plan) error {
	for _, text := range p.Ports {
		port, _ := strconv.Atoi(text) // The caller has written it.
		if err := hand(listen(port)); err != nil {
			return os.NewSyscallError("listen", err)
		}
	}
	if p.Terminal {
		if err := hand(c.openTerminal()); err != nil {
			return os.NewSyscallError("terminal", err)
		}
	}
	return nil
}

func hand(fd int, err error) error {
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Sendmsg(handFD, []byte{0}, unix.UnixRights(fd), nil, 0)
}

// listen returns a socket on the sandbox's loopback interface. It stays in that namespace, whoever holds it.
func listen(port int) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return 0, err
	}
	return fd, unix.Listen(fd, unix.SOMAXCONN)
}

// openTerminal puts a new terminal, set up like the caller's, in the place of each stream that is one, and returns
// its other end. So the program has a controlling terminal, and never holds the one that its caller's shell reads.
func (c *child) openTerminal() (master int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err = unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return 0, err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return 0, err
	}
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	if err != nil {
		return 0, err
	}
	own, err := unix.Open("/dev/pts/"+strconv.Itoa(number), flags, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(own) }()

	controlling := noFD
	for _, fd := range streams {
		settings, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			continue
		}
		_ = unix.IoctlSetTermios(own, unix.TCSETS, settings) // The defaults will do.
		if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil {
			_ = unix.IoctlSetWinsize(own, unix.TIOCSWINSZ, size)
		}
		// guard "run: the agent never holds its caller's terminal"
		if err := unix.Dup3(own, fd, unix.O_CLOEXEC); err != nil {
			return 0, err
		}
		controlling = fd
	}
	c.calls = append(c.calls, call{name: "terminal", trap: unix.SYS_IOCTL, args: [3]uintptr{uintptr(controlling), unix.TIOCSCTTY}})
	return master, nil
}
