package confine

import "golang.org/x/sys/unix"

// SQLite's C library uses the older calls, where the architecture has them.
var (
	allowedOnThisArch = []uint32{unix.SYS_ARCH_PRCTL, unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_ACCESS, unix.SYS_READLINK}
	openFlagsAt       = map[uint32]uint32{unix.SYS_OPENAT: 2, unix.SYS_OPEN: 1}
)
