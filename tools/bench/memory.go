package main

import (
	"fmt"
	"os"
	"time"

	"countersign/internal/testbed"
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
