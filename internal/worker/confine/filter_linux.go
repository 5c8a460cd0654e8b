//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"countersign/internal/worker/seccomp"
)

// allowed holds the calls that Go's runtime and the workers make. None reaches another process, starts a
// program, or changes a file by its name in a way that Landlock does not check.
var allowed = []uint32{
	// Waiting, threads, signals and time.
	unix.SYS_FUTEX, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_CREATE1, unix.SYS_EVENTFD2, unix.SYS_PPOLL,
	unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME, unix.SYS_GETTIMEOFDAY, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL,
	unix.SYS_RSEQ, unix.SYS_SET_ROBUST_LIST, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
	// Memory, randomness, and what the process is.
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MADVISE, unix.SYS_MPROTECT, unix.SYS_BRK, unix.SYS_GETRANDOM,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID, unix.SYS_UNAME,
	// Files that are open.
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_READV, unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_LSEEK, unix.SYS_CLOSE,
	unix.SYS_FSTAT, unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE, unix.SYS_GETDENTS64, unix.SYS_DUP, unix.SYS_DUP3,
	unix.SYS_FGETXATTR, unix.SYS_PIPE2, unix.SYS_MEMFD_CREATE,
	// Files by name.
	unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_GETCWD,
	unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2,
	// Sockets that are open.
	unix.SYS_SENDMSG, unix.SYS_RECVMSG, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_SHUTDOWN, unix.SYS_ACCEPT4,
	unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT,
}

// uncheckedOpens denies two ways to open a file that Landlock lets by. With the access mode 3, the descriptor can neither
// read nor write, but can change the file's mode. And before Linux 6.2, a file that may be read may be truncated too.
func uncheckedOpens() seccomp.Code {
	// guard "workers: no descriptor that Landlock has not checked"
	const neither = unix.O_ACCMODE
	return slices.Concat(
		seccomp.Masked(unix.O_ACCMODE|unix.O_TRUNC),
		seccomp.Is(neither, seccomp.Deny),
		seccomp.Is(neither|unix.O_TRUNC, seccomp.Deny),
		seccomp.Is(unix.O_RDONLY|unix.O_TRUNC, seccomp.Deny),
	)
}

// ownership allows changes to the owner, mode and ACL of an open file, or denies them. Landlock checks none of those.
func ownership(allowed bool) seccomp.Code {
	// guard "workers: a file that is only lent keeps its mode"
	if !allowed {
		return seccomp.Each([]uint32{unix.SYS_FCHMOD, unix.SYS_FCHOWN, unix.SYS_FSETXATTR}, seccomp.Deny)
	}
	return seccomp.Each([]uint32{unix.SYS_FCHOWN, unix.SYS_FSETXATTR}, seccomp.Allow) // NoSetID has the rule for fchmod.
}

// filter allows only what is listed. To all else it answers that the kernel lacks the call.
// ownsFiles says that the worker may do as it likes with every file that it can open.
func filter(network, ownsFiles bool) seccomp.Code {
	allow, deny, is := seccomp.Allow, seccomp.Deny, seccomp.Is
	internet := deny
	if network {
		internet = allow
	}
	return seccomp.Program(
		seccomp.Each(allowed, allow),
		seccomp.Each(allowedOnThisArch, allow),
		ownership(ownsFiles),
		seccomp.NoSetID(map[uint32]uint32{unix.SYS_FCHMOD: 1}, openFlagsAt, uncheckedOpens()),
		seccomp.Rule(unix.SYS_CLONE, seccomp.Arg(0), seccomp.When(seccomp.AnyBit, unix.CLONE_THREAD, allow), deny),
		seccomp.Rule(unix.SYS_TGKILL, seccomp.Arg(0), is(uint32(os.Getpid()), allow), deny),
		// With an owner, a descriptor would send that process signals.
		seccomp.Rule(unix.SYS_FCNTL, seccomp.Arg(1), is(unix.F_SETOWN, deny), is(unix.F_SETOWN_EX, deny), allow),
		// No local socket: on the operator's, the broker's account is an administrator.
		seccomp.Rule(unix.SYS_SOCKET, seccomp.Arg(0), is(unix.AF_INET, internet), is(unix.AF_INET6, internet), deny),
		seccomp.Rule(unix.SYS_CONNECT, internet),
		seccomp.StreamPairs(),
		seccomp.Fail(unix.ENOSYS),
	)
}

// install applies a filter to every thread.
func install(code seccomp.Code) error {
	runtime.LockOSThread() // Both calls must come from one thread.
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	if thread != 0 {
		return errors.New("seccomp: a thread could not be given the filter")
	}
	return nil
}
