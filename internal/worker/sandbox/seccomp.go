//go:build linux && (amd64 || arm64)

package sandbox

import (
	"encoding/binary"

	"countersign/internal/worker/seccomp"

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

const newNamespace = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// filter is the seccomp program in the form that bubblewrap reads.
func filter(unixSockets bool) string {
	allow, deny, is := seccomp.Allow, seccomp.Deny, seccomp.Is
	local, pairs := deny, seccomp.StreamPairs()
	if unixSockets {
		local, pairs = allow, nil
	}
	code := seccomp.Program(
		seccomp.Each(forbidden, deny),
		seccomp.Each(absent, seccomp.Fail(unix.ENOSYS)),
		seccomp.Rule(unix.SYS_CLONE, seccomp.Arg(0), seccomp.When(seccomp.AnyBit, newNamespace, deny), allow),
		seccomp.Rule(unix.SYS_UNSHARE, seccomp.Arg(0), seccomp.When(seccomp.AnyBit, newNamespace|unix.CLONE_NEWTIME, deny), allow),
		seccomp.Rule(unix.SYS_IOCTL, seccomp.Arg(1), is(unix.TIOCSTI, deny), is(unix.TIOCLINUX, deny), allow),
		seccomp.NoSetID(modeAt, openFlagsAt, nil),
		seccomp.NoSetID(oldModeAt, oldOpenFlagsAt, nil),
		pairs,
		// Only families that the network namespace confines: vsock, for one, is not.
		seccomp.Rule(unix.SYS_SOCKET, seccomp.Arg(0), is(unix.AF_UNIX, local), is(unix.AF_INET, allow), is(unix.AF_INET6, allow),
			is(unix.AF_NETLINK, seccomp.Arg(2), is(unix.NETLINK_ROUTE, allow), deny), seccomp.Fail(unix.EAFNOSUPPORT)),
		allow,
	)
	program, _ := binary.Append(nil, binary.NativeEndian, code) // Its instructions have a fixed size.
	return string(program)
}

// Which argument of a call is a mode, or the flags before one.
var (
	modeAt      = map[uint32]uint32{unix.SYS_FCHMOD: 1, unix.SYS_FCHMODAT: 2, unix.SYS_FCHMODAT2: 2, unix.SYS_MKNODAT: 2}
	openFlagsAt = map[uint32]uint32{unix.SYS_OPENAT: 2}
)
