package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"countersign/internal/testbed"
)

// trial stands in for a testing.T.
type trial struct {
	cleanups []func()
	err      error
}

// try runs f as a test is run: a failure ends it, and its cleanups run either way.
func try(f func(testbed.T)) error {
	t, done := &trial{}, make(chan struct{})
	go func() {
		defer close(done)
		f(t)
	}()
	<-done
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	return t.err
}

func (t *trial) Helper()                          {}
func (t *trial) Cleanup(f func())                 { t.cleanups = append(t.cleanups, f) }
func (t *trial) Failed() bool                     { return t.err != nil }
func (t *trial) Skipf(format string, args ...any) { t.Fatalf(format, args...) }
func (t *trial) Logf(format string, args ...any)  { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (t *trial) Fatalf(format string, args ...any) {
	t.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}
