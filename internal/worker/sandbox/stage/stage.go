//go:build linux && (amd64 || arm64)

package stage

import (
	"errors"
	"io"
	"math"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// init takes over the process if it was started as a stage, and then never returns.
func init() {
	switch {
	case len(os.Args) < 2:
	case os.Args[1] == Supervise && os.Getpid() == 1:
		if err := supervise(); err != nil {
			report(Failed + " " + err.Error())
		}
		unix.Exit(0)
	case os.Args[1] == Trial && os.Getppid() == 1:
		trial(os.Args[2:])
		unix.Exit(0)
	}
}

func report(line string) { _, _ = unix.Write(controlFD, []byte(line+"\n")) }

// supervise starts the program and waits for its end. It returns an error only if the program did not run.
func supervise() error {
	if err := unix.CloseRange(SelfFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return os.NewSyscallError("close_range", err)
	}
	text, err := io.ReadAll(os.NewFile(planFD, "plan"))
	if err != nil {
		return err
	}
	c, err := prepare(parse(string(text)))
	if err != nil {
		return err
	}
	// This keeps the program out of our memory and descriptors, so it cannot forge a report.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if readable(controlFD, noFD, 0) { // The caller gave up during the setup.
		return os.ErrClosed
	}
	report(Starting)
	if err := c.start(); err != nil {
		return err
	}
	for _, fd := range streams {
		_ = unix.Close(fd)
	}
	report(Running)
	watch(c)
	return nil
}

// watch reaps orphans and forwards the caller's signals, until the program exits or the caller closes the control socket.
func watch(c *child) {
	for {
		pid, status, _ := reap()
		if pid == c.pid {
			report(Exited + " " + strconv.Itoa(int(status)))
			// Every process here descends from this one, so with no child there is no other process.
			_, _, err := reap()
			if errors.Is(err, unix.ECHILD) {
				report(Empty)
			}
			return
		}
		timeout := time.Second // the longest that an orphan stays unreaped, if its SIGCHLD is missed
		if pid > 0 {
			timeout = 0 // More may be waiting.
		}
		if !readable(controlFD, c.pidfd, timeout) {
			continue
		}
		var signal [1]byte
		n, _ := unix.Read(controlFD, signal[:])
		if n != 1 {
			return
		}
		_ = unix.Kill(-c.pid, unix.Signal(signal[0]))
	}
}

// reap collects a child that has ended, without waiting for one.
func reap() (pid int, status unix.WaitStatus, err error) {
	pid, err = unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
	return pid, status, err
}

const noFD = -1

// readable waits until fd or other can be read, a signal arrives or the time is up. It reports whether fd can be read.
//
// It bypasses unix.Ppoll, which tells Go's scheduler that this thread is blocked. The scheduler may
// then start another thread, and that would count against the program's process limit.
func readable(fd, other int32, timeout time.Duration) bool {
	fds := [2]unix.PollFd{{Fd: fd, Events: unix.POLLIN}, {Fd: other, Events: unix.POLLIN}}
	limit := unix.NsecToTimespec(timeout.Nanoseconds())
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds)), uintptr(len(fds)), uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
	return fds[0].Revents != 0
}
