package confine

import "golang.org/x/sys/unix"

var (
	allowedOnThisArch []uint32
	openFlagsAt       = map[uint32]uint32{unix.SYS_OPENAT: 2}
)
