package testbed

import (
	"fmt"
	"os"
	"runtime"
)

// Outside lets a tool use this package without a testing.T. Fatalf ends do, and its message
// is returned as the error. The cleanups run either way, in reverse order.
func Outside(do func(T)) error {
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
	cleanups []func()
	err      error // from the first Fatalf
}

// clean runs the cleanups. They are deferred, so that a Fatalf in one does not skip the rest.
func (t *standalone) clean() {
	for _, f := range t.cleanups {
		defer f()
	}
}

func (*standalone) Helper()                            {}
func (*standalone) Logf(format string, args ...any)    { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (t *standalone) Cleanup(f func())                 { t.cleanups = append(t.cleanups, f) }
func (t *standalone) Failed() bool                     { return t.err != nil }
func (t *standalone) Skipf(format string, args ...any) { t.Fatalf(format, args...) }

func (t *standalone) Fatalf(format string, args ...any) {
	if t.err == nil {
		t.err = fmt.Errorf(format, args...)
	}
	runtime.Goexit()
}
