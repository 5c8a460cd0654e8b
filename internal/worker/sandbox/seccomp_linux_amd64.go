package sandbox

import "golang.org/x/sys/unix"

var (
	oldModeAt      = map[uint32]uint32{unix.SYS_CHMOD: 1, unix.SYS_CREAT: 1, unix.SYS_MKNOD: 1}
	oldOpenFlagsAt = map[uint32]uint32{unix.SYS_OPEN: 1}
)
