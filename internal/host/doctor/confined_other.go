//go:build !linux

package doctor

// readOnlyForService is false where a service has no mounts of its own.
func readOnlyForService(_, _ string) bool { return false }
