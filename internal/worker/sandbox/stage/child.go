//go:build linux && (amd64 || arm64)

package stage

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"
)

const rlimitProcesses = 6

var streams = [...]int{stdinFD, stdoutFD, stderrFD}

// call is a system call to make between fork and exec. Package syscall has no
// place for limits or Landlock there, and process 1 must stay outside both.
type call struct {
	name        string
	trap, a, b  uintptr
	c           uintptr
	keepsInHeap any // what the arguments point to
}

type child struct {
	calls  []call
	errors [2]int // a pipe that exec closes
	pid    uintptr
	pidfd  int32
}

func prepare(p *Plan) (*child, error) {
	c := &child{calls: []call{{name: "setsid", trap: syscall.SYS_SETSID}}}
	for to, from := range streams {
		c.calls = append(c.calls, call{name: "dup3", trap: syscall.SYS_DUP3, a: uintptr(from), b: uintptr(to)})
	}
	if p.Landlock > 0 {
		fd, err := ruleset(p)
		if err != nil {
			return nil, err
		}
		c.calls = append(c.calls, call{name: "landlock", trap: landlockRestrict, a: fd})
	}
	if err := c.limit(p); err != nil {
		return nil, err
	}
	path, err1 := syscall.BytePtrFromString(p.Path)
	argv, err2 := syscall.SlicePtrFromStrings(p.Argv)
	env, err3 := syscall.SlicePtrFromStrings(p.Env)
	c.calls = append(c.calls, call{
		strconv.Quote(p.Path), syscall.SYS_EXECVE, uintptr(unsafe.Pointer(path)),
		uintptr(unsafe.Pointer(&argv[0])), uintptr(unsafe.Pointer(&env[0])), []any{path, argv, env},
	})
	return c, errors.Join(err1, err2, err3, syscall.Pipe2(c.errors[:], syscall.O_CLOEXEC))
}

func (c *child) limit(p *Plan) error {
	limits := map[int]int64{syscall.RLIMIT_CPU: p.CPU, syscall.RLIMIT_DATA: p.Memory, syscall.RLIMIT_FSIZE: p.FileSize, syscall.RLIMIT_CORE: 0}
	if p.Processes > 0 {
		var tasks syscall.Stat_t
		if err := syscall.Stat("/proc/self/task", &tasks); err != nil {
			return err
		}
		limits[rlimitProcesses] = p.Processes + int64(tasks.Nlink) - 2 // Our own threads count too.
	}
	for resource, n := range limits {
		if n == 0 && resource != syscall.RLIMIT_CORE {
			continue
		}
		limit := new(syscall.Rlimit)
		if err := syscall.Getrlimit(resource, limit); err != nil {
			return err
		}
		limit.Max = min(limit.Max, uint64(n))
		limit.Cur = limit.Max
		c.calls = append(c.calls, call{name: "setrlimit", trap: syscall.SYS_SETRLIMIT, a: uintptr(resource), b: uintptr(unsafe.Pointer(limit)), keepsInHeap: limit})
	}
	return nil
}

// start returns an error only if the program did not run.
func (c *child) start() error {
	errno := c.fork()
	runtime.KeepAlive(c)
	if errno != 0 {
		return os.NewSyscallError("clone", errno)
	}
	_ = syscall.Close(c.errors[1])
	var failure [2]byte
	for {
		n, _, errno := syscall.RawSyscall(syscall.SYS_READ, uintptr(c.errors[0]), uintptr(unsafe.Pointer(&failure)), 2)
		if n == 2 {
			return os.NewSyscallError(c.calls[failure[0]].name, syscall.Errno(failure[1]))
		}
		if errno != syscall.EINTR {
			return nil //nolint:nilerr // With no failure reported, the program may have run.
		}
	}
}

// fork makes the calls in a new process. That has no runtime, so nothing here
// may allocate or grow the stack.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (c *child) fork() (errno syscall.Errno) {
	c.pid, _, errno = syscall.RawSyscall6(syscall.SYS_CLONE, syscall.CLONE_PIDFD|uintptr(syscall.SIGCHLD), 0, uintptr(unsafe.Pointer(&c.pidfd)), 0, 0, 0)
	if errno != 0 || c.pid != 0 {
		return errno
	}
	var failure [2]byte
	for i := 0; i < len(c.calls) && errno == 0; i++ {
		next := &c.calls[i]
		_, _, errno = syscall.RawSyscall6(next.trap, next.a, next.b, next.c, 0, 0, 0)
		failure = [2]byte{byte(i), byte(errno)}
	}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_WRITE, uintptr(c.errors[1]), uintptr(unsafe.Pointer(&failure)), 2, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_EXIT_GROUP, 127, 0, 0, 0, 0, 0)
	}
}
