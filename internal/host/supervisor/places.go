package supervisor

import (
	"io/fs"
	"os"
	"slices"
	"syscall"

	"countersign/internal/worker/confine"
)

// resolverFiles are what a worker with the network reads to look a name up.
var resolverFiles = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/services"}

// open returns a worker's places as they are now.
func (s Spec) open() (places []confine.Place) {
	if s.Places != nil {
		places = s.Places()
	}
	if s.Setup.Kind.Network() {
		places = append(places, Files(confine.ReadFile, resolverFiles...)...)
	}
	return places
}

// Files returns a place for each of the paths that is a plain file. The worker finds out by itself what is wrong with any other.
func Files(access confine.Access, paths ...string) []confine.Place {
	return openFiles(access, 0, paths)
}

// FilesByOwnName is Files without those paths that are links.
func FilesByOwnName(access confine.Access, paths ...string) []confine.Place {
	return openFiles(access, syscall.O_NOFOLLOW, paths)
}

func openFiles(access confine.Access, flags int, paths []string) (places []confine.Place) {
	for _, path := range paths {
		f, err := os.OpenFile(path, flags|os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			continue
		}
		// A rule for a folder would open all that it holds.
		if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
			_ = f.Close()
			continue
		}
		places = append(places, confine.Place{File: f, Access: access})
	}
	return places
}

func closePlaces(places []confine.Place) {
	for _, p := range places {
		_ = p.File.Close()
	}
}

// identity tells one place from another after its file is closed.
type identity struct {
	file   fs.FileInfo
	access confine.Access
}

func identify(places []confine.Place) (all []identity) {
	for _, p := range places {
		info, _ := p.File.Stat() // Without it, the place is the same as no other.
		all = append(all, identity{info, p.Access})
	}
	return all
}

func (p *Process) hasPlaces(places []confine.Place) bool {
	return slices.EqualFunc(p.places, identify(places), func(a, b identity) bool {
		return os.SameFile(a.file, b.file) && a.access == b.access
	})
}

// Outdated reports whether a process that was started from a spec could no longer use its places, as when a file has been replaced.
func (p *Process) Outdated(spec Spec) bool {
	places := spec.open()
	defer closePlaces(places)
	return !p.hasPlaces(places)
}
