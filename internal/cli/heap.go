package cli

import "runtime"

// CollectLessOften is for a program that serves many small calls. Its heap is so small that Go
// would collect it every few calls. Until stop, about 12 MiB more garbage may gather first.
func CollectLessOften() (stop func()) {
	ballast := make([]byte, 12<<20) // It is never touched, so it takes no memory itself.
	return func() { runtime.KeepAlive(ballast) }
}
