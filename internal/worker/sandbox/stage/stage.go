//go:build linux && (amd64 || arm64)

package stage

import (
	"io"
	"os"
	"strconv"
	"syscall"
	"unsafe"
)

func init() {
	switch {
	case len(os.Args) < 2:
	case os.Args[1] == Supervise && os.Getpid() == 1:
		if err := supervise(); err != nil {
			report(Failed + " " + err.Error())
		}
		syscall.Exit(0)
	case os.Args[1] == Trial && os.Getppid() == 1:
		trial(os.Args[2:])
		syscall.Exit(0)
	}
}

func report(line string) {
	text := []byte(line + "\n")
	_, _, _ = syscall.RawSyscall(syscall.SYS_WRITE, controlFD, uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)))
}

// supervise returns an error only if the program did not run.
func supervise() error {
	const closeRange, onExec = 436, 4
	if _, _, errno := syscall.RawSyscall(closeRange, 3, 1<<32-1, onExec); errno != 0 {
		return os.NewSyscallError("close_range", errno)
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
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0); errno != 0 {
		return os.NewSyscallError("prctl", errno)
	}
	if poll(-1, 0) { // The caller gave up during the setup.
		return os.ErrClosed
	}
	report(Starting)
	if err := c.start(); err != nil {
		return err
	}
	for _, fd := range streams {
		_ = syscall.Close(fd)
	}
	report(Running)
	for {
		pid, status, errno := reap()
		if pid == c.pid {
			report(Exited + " " + strconv.Itoa(int(status)))
			if _, _, errno := reap(); errno == syscall.ECHILD { // Every process here descends from this one.
				report(Empty)
			}
			return nil
		}
		wait := int64(1) // The most that an orphan stays unreaped, if its signal is missed.
		if errno == 0 && pid != 0 {
			wait = 0
		}
		if poll(c.pidfd, wait) {
			var sig [1]byte
			if n, _ := syscall.Read(controlFD, sig[:]); n != 1 {
				return nil
			}
			_ = syscall.Kill(-int(c.pid), syscall.Signal(sig[0]))
		}
	}
}

// reap collects a child that has ended, without waiting for one.
func reap() (pid uintptr, status syscall.WaitStatus, errno syscall.Errno) {
	pid, _, errno = syscall.RawSyscall6(syscall.SYS_WAIT4, ^uintptr(0), uintptr(unsafe.Pointer(&status)), syscall.WNOHANG|syscall.WALL, 0, 0, 0)
	return pid, status, errno
}

// poll waits for the program's end, a signal or the caller, and says whether the caller spoke or left.
func poll(pidfd int32, seconds int64) bool {
	const readable = 1
	fds := [2]struct {
		fd        int32
		want, got int16
	}{{fd: controlFD, want: readable}, {fd: pidfd, want: readable}}
	timeout := syscall.Timespec{Sec: seconds}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&fds)), 2, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return fds[0].got != 0
}
