//go:build linux && (amd64 || arm64)

package stage

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var streams = [...]int{stdinFD, stdoutFD, stderrFD}

// call is a system call to make between fork and exec. The limits and Landlock must apply to the
// program but not to process 1, and neither os/exec nor x/sys can set them at that point.
type call struct {
	name string
	trap uintptr
	args [3]uintptr
	keep any // what the arguments point to, so that it stays on the heap
}

type child struct {
	calls  []call
	errors [2]int // a pipe for the index and errno of a call that failed; exec closes it
	pid    int
	pidfd  int32
}

func prepare(p *Plan) (*child, error) {
	c := &child{calls: []call{{name: "setsid", trap: unix.SYS_SETSID}}}
	if err := c.handOver(p); err != nil {
		return nil, err
	}
	if p.Cgroup {
		self := new(byte('0'))
		c.calls = append(c.calls, call{name: "cgroup", trap: unix.SYS_WRITE, args: [3]uintptr{cgroupFD, uintptr(unsafe.Pointer(self)), 1}, keep: self})
	}
	for to, from := range streams {
		c.calls = append(c.calls, call{name: "dup3", trap: unix.SYS_DUP3, args: [3]uintptr{uintptr(from), uintptr(to)}})
	}
	if p.Landlock > 0 {
		fd, err := ruleset(p)
		if err != nil {
			return nil, err
		}
		c.calls = append(c.calls, call{name: "landlock", trap: unix.SYS_LANDLOCK_RESTRICT_SELF, args: [3]uintptr{uintptr(fd)}})
	}
	if err := c.limit(p); err != nil {
		return nil, err
	}
	if err := c.exec(p); err != nil {
		return nil, err
	}
	if err := unix.Pipe2(c.errors[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	return c, nil
}

// exec adds the call that starts the program.
func (c *child) exec(p *Plan) error {
	path, pathErr := unix.BytePtrFromString(p.Path)
	argv, argvErr := syscall.SlicePtrFromStrings(p.Argv)
	env, envErr := syscall.SlicePtrFromStrings(p.Env)
	if err := errors.Join(pathErr, argvErr, envErr); err != nil {
		return err
	}
	c.calls = append(c.calls, call{
		name: strconv.Quote(p.Path),
		trap: unix.SYS_EXECVE,
		args: [3]uintptr{uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&argv[0])), uintptr(unsafe.Pointer(&env[0]))},
		keep: []any{path, argv, env},
	})
	return nil
}

// limit adds the calls that set the program's resource limits.
func (c *child) limit(p *Plan) error {
	limits := map[int]int64{unix.RLIMIT_CPU: p.CPU, unix.RLIMIT_DATA: p.Memory, unix.RLIMIT_FSIZE: p.FileSize, unix.RLIMIT_CORE: 0}
	if p.Processes > 0 {
		var tasks unix.Stat_t
		if err := unix.Stat("/proc/self/task", &tasks); err != nil {
			return err
		}
		ownThreads := int64(tasks.Nlink) - 2 // A folder has two links, and one more for each folder in it.
		limits[unix.RLIMIT_NPROC] = p.Processes + ownThreads
	}
	for resource, n := range limits {
		if n == 0 && resource != unix.RLIMIT_CORE {
			continue
		}
		limit := new(unix.Rlimit)
		if err := unix.Getrlimit(resource, limit); err != nil {
			return err
		}
		limit.Max = min(limit.Max, uint64(n))
		limit.Cur = limit.Max
		c.calls = append(c.calls, call{name: "setrlimit", trap: unix.SYS_SETRLIMIT, args: [3]uintptr{uintptr(resource), uintptr(unsafe.Pointer(limit))}, keep: limit})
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
	_ = unix.Close(c.errors[1])
	for !readable(int32(c.errors[0]), noFD, time.Minute) {
		continue // A signal cut the wait short.
	}
	var failure [2]byte
	n, _ := unix.Read(c.errors[0], failure[:])
	if n != len(failure) {
		return nil // With no failure reported, the program may have run.
	}
	return os.NewSyscallError(c.calls[failure[0]].name, unix.Errno(failure[1]))
}

// fork makes the calls in a new process. That has no runtime, so nothing here
// may allocate or grow the stack.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (c *child) fork() (errno unix.Errno) {
	var pid uintptr
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, unix.CLONE_PIDFD|uintptr(unix.SIGCHLD), 0, uintptr(unsafe.Pointer(&c.pidfd)), 0, 0, 0)
	c.pid = int(pid)
	if errno != 0 || pid != 0 {
		return errno
	}
	var failure [2]byte
	for i := 0; i < len(c.calls) && errno == 0; i++ {
		next := &c.calls[i]
		_, _, errno = syscall.RawSyscall6(next.trap, next.args[0], next.args[1], next.args[2], 0, 0, 0)
		failure = [2]byte{byte(i), byte(errno)}
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, uintptr(c.errors[1]), uintptr(unsafe.Pointer(&failure)), 2, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 127, 0, 0, 0, 0, 0)
	}
}
