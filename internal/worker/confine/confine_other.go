//go:build !linux || !(amd64 || arm64)

package confine

// Supported reports that nothing confines a worker on this system.
func Supported() Support { return Support{} }

// Self has nothing to apply.
func Self([]Place, bool) error { return nil }
