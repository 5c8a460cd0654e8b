package worker

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// ReturnMemory gives the system back what a burst of jobs has left behind, whenever the process has gone quiet. Go's
// own collector lets a heap grow to 4 MB and keeps that, which adds up over a broker and its many workers.
func ReturnMemory() {
	const quiet, little = 2 * time.Second, 64 << 10
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var previous, returnedAt uint64
	for range time.Tick(quiet) {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-previous < little && now-returnedAt >= 4*little {
			debug.FreeOSMemory()
			returnedAt = now
		}
		previous = now
	}
}
