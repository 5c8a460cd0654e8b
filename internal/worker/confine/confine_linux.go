//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"net"
	"slices"

	"countersign/internal/worker/seccomp"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
)

var rights = map[Access]landlock.AccessFSSet{
	ReadFile:  ll.AccessFSReadFile,
	WriteFile: ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate,
	UseFolder: ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSReadDir |
		ll.AccessFSMakeReg | ll.AccessFSMakeDir | ll.AccessFSRemoveFile | ll.AccessFSRemoveDir,
}

// Supported asks the kernel what it offers. It changes nothing.
func Supported() Support {
	abi, err := ll.LandlockGetABIVersion()
	return Support{
		Landlock: err == nil && abi > 0,
		Seccomp:  seccomp.Available(),
	}
}

// Self confines every thread of this process, for good, to the places and to the network if it is given that.
// It applies what the host supports. After an error the process must exit.
func Self(places []Place, network bool) error {
	net.DefaultResolver.PreferGo = true // The C library's would load modules, and ask local sockets.
	var rules []landlock.Rule
	for _, p := range places {
		rules = append(rules, landlock.PathAccess(rights[p.Access], fmt.Sprintf("/proc/self/fd/%d", p.File.Fd())))
	}
	// guard "workers: Landlock keeps them from the broker's files"
	if err := landlock.V5.BestEffort().RestrictPaths(rules...); err != nil {
		return err
	}
	// guard "workers: seccomp keeps them from the broker's sockets"
	if !Supported().Seccomp {
		return nil
	}
	ownsFiles := !slices.ContainsFunc(places, func(p Place) bool { return p.Access != UseFolder })
	return install(filter(network, ownsFiles))
}
