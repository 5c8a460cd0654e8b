package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"countersign/internal/worker"
)

// Child is a living process that the broker has started.
type Child struct {
	PID  int
	Kind worker.Kind // "" unless it is a worker
}

// Children returns the running broker's children.
func (b *Bed) Children() (children []Child) {
	paths, err := filepath.Glob("/proc/[0-9]*")
	b.Must(err)
	for _, path := range paths {
		status, _ := os.ReadFile(path + "/status") // It may have ended.
		if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", b.PID())) || strings.Contains(string(status), "\nState:\tZ") {
			continue
		}
		var child Child
		child.PID, _ = strconv.Atoi(filepath.Base(path))
		line, _ := os.ReadFile(path + "/cmdline")
		if argv := strings.Split(string(line), "\x00"); argv[0] == worker.Name {
			child.Kind = worker.Kind(argv[1])
		}
		children = append(children, child)
	}
	return children
}

// Worker waits until the broker has exactly one worker of a kind, and returns its process id.
func (b *Bed) Worker(kind worker.Kind) int {
	b.T.Helper()
	var pids []int
	b.Eventually("there is one worker of the kind "+string(kind), func() bool {
		pids = nil
		for _, child := range b.Children() {
			if child.Kind == kind {
				pids = append(pids, child.PID)
			}
		}
		return len(pids) == 1
	})
	return pids[0]
}
