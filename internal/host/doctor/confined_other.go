//go:build !linux

package doctor

// confined is false where a service has no mounts of its own.
func confined(_, _ string) bool { return false }
