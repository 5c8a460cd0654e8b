//go:build linux && (amd64 || arm64)

package sandbox

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// forbidden calls reach other processes, mounts, or parts of the kernel that
// namespaces do not divide.
var forbidden = []uint32{
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP,
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR,
	unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR,
	unix.SYS_SETNS, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT,
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
	unix.SYS_REBOOT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT, unix.SYS_SYSLOG, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
}

// absent calls carry their arguments in memory, where a filter cannot look.
// Told that the kernel lacks them, programs use the older ones.
var absent = []uint32{
	unix.SYS_CLONE3, unix.SYS_OPENAT2, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
}

const (
	newNamespace = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	// Such a file in a workspace would give the caller's account to whoever runs it outside.
	// guard "sandbox: no setuid file"
	setID = unix.S_ISUID | unix.S_ISGID

	equal, anyBit, atLeast = unix.BPF_JEQ, unix.BPF_JSET, unix.BPF_JGE
)

// code is a run of BPF instructions.
type code = []unix.SockFilter

func load(offset uint32) code {
	return code{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}
func answer(k uint32) code   { return code{{Code: unix.BPF_RET | unix.BPF_K, K: k}} }
func fail(e unix.Errno) code { return answer(unix.SECCOMP_RET_ERRNO | uint32(e)) }

// arg loads the low half of an argument, which is all that the kernel reads of these.
func arg(n uint32) code { return load(16 + 8*n) }

// when runs body, which must end in an answer, if the loaded value passes the test.
func when(test uint16, k uint32, body ...code) code {
	then := slices.Concat(body...)
	return append(code{{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jf: uint8(len(then))}}, then...)
}

// filter is the seccomp program in the form that bubblewrap reads.
func filter(unixSockets bool) string {
	allow, deny, kill := answer(unix.SECCOMP_RET_ALLOW), fail(unix.EPERM), answer(unix.SECCOMP_RET_KILL_PROCESS)
	var rules code
	rule := func(call uint32, body ...code) { rules = append(rules, when(equal, call, body...)...) }
	for _, call := range forbidden {
		rule(call, deny)
	}
	for _, call := range absent {
		rule(call, fail(unix.ENOSYS))
	}
	rule(unix.SYS_CLONE, arg(0), when(anyBit, newNamespace, deny), allow)
	rule(unix.SYS_UNSHARE, arg(0), when(anyBit, newNamespace|unix.CLONE_NEWTIME, deny), allow)
	rule(unix.SYS_IOCTL, arg(1), when(equal, unix.TIOCSTI, deny), when(equal, unix.TIOCLINUX, deny), allow)
	for _, m := range modeArguments {
		rule(m.call, arg(m.n), when(anyBit, setID, deny), allow)
	}
	for _, m := range openArguments { // The mode follows the flags, and counts only for a new file.
		rule(m.call, arg(m.n), when(anyBit, unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY, arg(m.n+1), when(anyBit, setID, deny), allow), allow)
	}
	local := allow
	if !unixSockets {
		local = deny
		// One of a datagram pair can still send to a socket by name.
		kind := code{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: 0xf}}
		rule(unix.SYS_SOCKETPAIR, arg(1), kind, when(equal, unix.SOCK_STREAM, allow), when(equal, unix.SOCK_SEQPACKET, allow), deny)
	}
	// Only families that the network namespace confines: vsock, for one, is not.
	rule(unix.SYS_SOCKET, arg(0), when(equal, unix.AF_UNIX, local), when(equal, unix.AF_INET, allow), when(equal, unix.AF_INET6, allow),
		when(equal, unix.AF_NETLINK, arg(2), when(equal, unix.NETLINK_ROUTE, allow), deny), fail(unix.EAFNOSUPPORT))

	// Another ABI numbers its calls differently, and x32 shows only in the number.
	const x32 = 1 << 30
	native := code{{Code: unix.BPF_JMP | equal | unix.BPF_K, K: auditArch, Jt: 1}}
	program, _ := binary.Append(nil, binary.NativeEndian, slices.Concat(load(4), native, kill, load(0), when(atLeast, x32, kill), rules, allow))
	return string(program)
}

// argument names the nth argument of a system call.
type argument struct{ call, n uint32 }

var (
	modeArguments = append([]argument{{unix.SYS_FCHMOD, 1}, {unix.SYS_FCHMODAT, 2}, {unix.SYS_FCHMODAT2, 2}, {unix.SYS_MKNODAT, 2}}, oldModeArguments...)
	openArguments = append([]argument{{unix.SYS_OPENAT, 2}}, oldOpenArguments...)
)
