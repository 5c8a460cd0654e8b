package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"countersign/test/testbed"
)

const idleFor = 3 * time.Second

// measureMemory reads the resident size of a broker that has made one refund and then had nothing to do.
func measureMemory(t testbed.T, _ int) []figure {
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	b.Refund("ch_1", "1.00").Want(0)
	time.Sleep(idleFor)
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", b.PID()))
	b.Must(err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	b.Must(err)
	return []figure{{Name: "idle broker, resident", Value: float64(resident*os.Getpagesize()) / 1e6, Unit: "MB", Target: 40}}
}

// peakMB returns the most that a process has had resident, or 0 if it has exited.
func peakMB(pid int) (kB float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(line, &kB)
	return kB * 1024 / 1e6
}
