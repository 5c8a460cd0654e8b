package cli

import (
	"os"
	"runtime"
)

// CollectLessOften is for a program that serves many small calls. Its heap is so small that Go
// would collect it every few calls. Until stop, about 12 MiB more garbage may gather first.
func CollectLessOften() (stop func()) {
	ballast := make([]byte, 12<<20) // It is never touched, so it takes no memory itself.
	return func() { runtime.KeepAlive(ballast) }
}

// ShareProcessors is for a program that must answer one caller at once while others keep it busy. Go lets a goroutine
// keep its thread for 10 ms, and the kernel is quicker to run a thread that wakes. So even a small host gets four,
// unless GOMAXPROCS says otherwise.
func ShareProcessors() {
	const least = 4
	if runtime.GOMAXPROCS(0) < least && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(least)
	}
}
