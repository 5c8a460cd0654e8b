package testbed

import (
	"fmt"
	"os"
	"runtime"
)

// Outside runs do as a test is run, for a tool that is not one: Fatalf ends it and
// gives the error, and its cleanups run either way, last first.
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
	err      error // the first
}

// clean defers each, so that one that fails does not stop the rest.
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
