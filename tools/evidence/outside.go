package main

import (
	"fmt"
	"runtime"

	"countersign/internal/testbed"
)

// outside calls do with a testbed.T for use outside a test, runs its cleanups, and returns its failure.
func outside(do func(testbed.T)) error {
	t, done := &standalone{}, make(chan struct{})
	go func() {
		defer close(done)
		defer t.clean()
		do(t)
	}()
	<-done
	return t.err
}

type standalone struct {
	undo []func()
	err  error
}

func (t *standalone) clean() {
	for _, f := range t.undo {
		defer f()
	}
}

func (*standalone) Helper()                            {}
func (*standalone) Logf(string, ...any)                {}
func (t *standalone) Cleanup(f func())                 { t.undo = append(t.undo, f) }
func (t *standalone) Failed() bool                     { return t.err != nil }
func (t *standalone) Skipf(format string, args ...any) { t.Fatalf(format, args...) }

func (t *standalone) Fatalf(format string, args ...any) {
	t.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}
