//go:build linux && (amd64 || arm64)

package stage

import (
	"os"
	"strconv"
	"syscall"
	"unsafe"
)

const (
	landlockCreate, landlockAdd, landlockRestrict = 444, 445, 446

	execute, writeFile, readFile, readDir = 1 << 0, 1 << 1, 1 << 2, 1 << 3
	makeDevice                            = 1<<6 | 1<<11
	refer, truncate, deviceIoctl          = 1 << 13, 1 << 14, 1 << 15
	fileRights                            = execute | writeFile | readFile | truncate | deviceIoctl
)

// ruleset mirrors the mounts, so that a file reached round them, through a
// descriptor or /proc, is still refused.
func ruleset(p *Plan) (uintptr, error) {
	attr := struct{ files, network, scopes uint64 }{files: refer - 1}
	for abi, right := range map[int]uint64{2: refer, 3: truncate, 5: deviceIoctl} {
		if p.Landlock >= abi {
			attr.files |= right
		}
	}
	if p.Landlock >= 6 {
		attr.scopes = 3 // abstract sockets and signals
	}
	set, _, errno := syscall.RawSyscall(landlockCreate, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return 0, os.NewSyscallError("landlock", errno)
	}
	var terminals []string // so that /dev/stdout can be opened
	for _, fd := range streams {
		var info syscall.Stat_t
		if syscall.Fstat(fd, &info) == nil && info.Mode&syscall.S_IFMT == syscall.S_IFCHR {
			terminals = append(terminals, "/proc/self/fd/"+strconv.Itoa(fd))
		}
	}
	for rights, paths := range map[uint64][]string{
		readDir:                            {"/"},
		readDir | readFile | execute:       p.Read,
		attr.files &^ makeDevice:           p.Write,
		readFile | writeFile | deviceIoctl: terminals,
	} {
		for _, path := range paths {
			if err := allow(set, path, rights&attr.files); err != nil {
				return 0, os.NewSyscallError("landlock rule for "+strconv.Quote(path), err)
			}
		}
	}
	return set, nil
}

func allow(set uintptr, path string, rights uint64) error {
	const pathOnly, beneath = 0x200000, 1
	fd, err := syscall.Open(path, pathOnly|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(fd) }()
	var info syscall.Stat_t
	if err := syscall.Fstat(fd, &info); err != nil {
		return err
	}
	if info.Mode&syscall.S_IFMT != syscall.S_IFDIR {
		rights &= fileRights
	}
	rule := struct {
		rights uint64
		fd     int32
	}{rights, int32(fd)}
	if _, _, errno := syscall.RawSyscall6(landlockAdd, set, beneath, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
