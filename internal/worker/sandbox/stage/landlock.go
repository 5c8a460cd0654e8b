//go:build linux && (amd64 || arm64)

package stage

import (
	"os"
	"strconv"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// Sets of Landlock rights.
const (
	firstABIRights = ll.AccessFSRefer - 1 // every bit below the first that a later ABI added
	makeDevice     = ll.AccessFSMakeChar | ll.AccessFSMakeBlock
	readOnly       = ll.AccessFSReadDir | ll.AccessFSReadFile | ll.AccessFSExecute
	useTerminal    = ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSIoctlDev
	// The kernel refuses any other right in a rule for something that is not a folder.
	fileRights = ll.AccessFSExecute | ll.AccessFSWriteFile | ll.AccessFSReadFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
)

// restricted returns all that a kernel with this Landlock ABI is to deny, unless a rule allows it.
func restricted(abi int) ll.RulesetAttr {
	attr := ll.RulesetAttr{HandledAccessFS: firstABIRights}
	if abi >= 2 {
		attr.HandledAccessFS |= ll.AccessFSRefer
	}
	if abi >= 3 {
		attr.HandledAccessFS |= ll.AccessFSTruncate
	}
	if abi >= 5 {
		attr.HandledAccessFS |= ll.AccessFSIoctlDev
	}
	if abi >= 6 {
		attr.Scoped = ll.ScopeAbstractUnixSocket | ll.ScopeSignal
	}
	// guard "sandbox: others' sockets are out of reach"
	if abi >= OwnSocketsABI {
		attr.HandledAccessFS |= ll.AccessFSResolveUnix
	}
	return attr
}

// ruleset returns the descriptor of a Landlock ruleset that mirrors the mounts. With it, a file outside
// them is refused even when the program reaches it through a descriptor or /proc.
//
// go-landlock's RestrictPaths would restrict this process, and only its child is to be restricted.
func ruleset(p *Plan) (int, error) {
	attr := restricted(p.Landlock)
	set, err := ll.LandlockCreateRuleset(&attr, 0)
	if err != nil {
		return 0, os.NewSyscallError("landlock", err)
	}
	for _, rule := range []struct {
		paths  []string
		rights uint64
	}{
		{[]string{"/"}, ll.AccessFSReadDir},
		{p.Read, readOnly},
		{p.Write, attr.HandledAccessFS &^ (makeDevice | ll.AccessFSResolveUnix)},
		{p.Sockets, readOnly | ll.AccessFSResolveUnix},
		{terminals(), useTerminal},
	} {
		for _, path := range rule.paths {
			if err := allow(set, path, rule.rights&attr.HandledAccessFS); err != nil {
				return 0, os.NewSyscallError("landlock rule for "+strconv.Quote(path), err)
			}
		}
	}
	return set, nil
}

// terminals returns the program's streams that are character devices. They need a rule so that /dev/stdout can be opened.
func terminals() (paths []string) {
	for _, fd := range streams {
		var info unix.Stat_t
		err := unix.Fstat(fd, &info)
		if err == nil && info.Mode&unix.S_IFMT == unix.S_IFCHR {
			paths = append(paths, "/proc/self/fd/"+strconv.Itoa(fd))
		}
	}
	return paths
}

func allow(set int, path string, rights uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return err
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= fileRights
	}
	return ll.LandlockAddPathBeneathRule(set, &ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0)
}
