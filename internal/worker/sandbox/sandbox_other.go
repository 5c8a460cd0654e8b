//go:build !linux || !(amd64 || arm64)

package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"
)

const unsupported = "the sandbox needs Linux on amd64 or arm64, and this is " + runtime.GOOS + " on " + runtime.GOARCH

var errUnsupported = fmt.Errorf("%w: %s", ErrUnavailable, unsupported)

// Probe reports that there is no sandbox.
func Probe() Report { return Report{UID: os.Getuid(), Problems: []string{unsupported}} }

// Probed is Probe, which starts nothing here.
func Probed() (r Report, tried bool) { return Probe(), true }

// Process is never made on this system.
type Process struct {
	Socket, Terminal *os.File
	Forwarded        []*os.File
}

// Start refuses.
func Start(context.Context, Spec) (*Process, error) { return nil, errUnsupported }

// Wait has nothing to wait for.
func (*Process) Wait() Exit { return Exit{Code: 128 + 9, Signal: syscall.SIGKILL, Stopped: true} }

// Signal refuses.
func (*Process) Signal(syscall.Signal) error { return errUnsupported }

// BareArgv refuses.
func BareArgv(Spec) ([]string, error) { return nil, errUnsupported }

// Frozen is never made on this system.
type Frozen struct{ SHA256 [32]byte }

// Freeze refuses.
func Freeze(io.Reader) (*Frozen, error) { return nil, errUnsupported }

// FrozenFile refuses.
func FrozenFile(*os.File) (*Frozen, error) { return nil, errUnsupported }

// File has none to return.
func (*Frozen) File() *os.File { return nil }

// Close has nothing to free.
func (*Frozen) Close() error { return nil }
