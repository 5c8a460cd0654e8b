// Package worker is the start of a worker's process, and the table of what each kind of worker does.
//
// A worker is the broker's own program, run again under another name. It reads its [Setup], confines
// itself, and then answers the broker's calls until the broker goes. The packages below this one do
// the work. None of them imports the monitor or the ledger.
package worker

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"syscall"

	"countersign/internal/worker/confine"
	"countersign/internal/worker/rpc"
)

// Name is the argv[0] that makes a program a worker. It grants nothing: a worker can only narrow its own access.
const Name = "countersign-worker"

// A worker inherits its line as descriptor 3. Its places follow, and then its files.
const lineFD = 3

// maxCalls is more than the broker ever has in progress.
const maxCalls = 1 << 14

// Ready is answered once the worker is confined. Its error says why the worker cannot work.
var Ready = rpc.Method[struct{}, struct{}]{Name: "ready"}

// Main returns at once unless this process was started as a worker. Call it before anything else.
func Main() { MainWith(Handlers) }

// MainWith is Main with the worker's code as a parameter. That code first runs when the process is confined.
func MainWith(handlers func(Setup, []*os.File) ([]rpc.Handler, error)) {
	if len(os.Args) == 0 || os.Args[0] != Name {
		return
	}
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	if err := run(handlers); err != nil {
		slog.Error("a worker cannot start", "error", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(handlers func(Setup, []*os.File) ([]rpc.Handler, error)) error {
	// The setup comes on stdin, since other accounts can read a process's arguments.
	var setup Setup
	if err := json.NewDecoder(os.Stdin).Decode(&setup); err != nil {
		return fmt.Errorf("only the broker starts a worker: %w", err)
	}
	if setup.Kind.MostlyWaits() {
		runtime.GOMAXPROCS(1) // Go keeps memory for each processor.
	}
	inherited := make([]*os.File, 1+len(setup.Places)+setup.Files)
	for i := range inherited {
		inherited[i] = os.NewFile(uintptr(lineFD+i), "inherited")
	}
	socket, places, files := inherited[0], inherited[1:1+len(setup.Places)], inherited[1+len(setup.Places):]
	line, err := rpc.OpenLine(socket)
	if err != nil {
		return err
	}
	_ = socket.Close()
	if err := confineSelf(setup, places); err != nil {
		return fmt.Errorf("it cannot be confined: %w", err)
	}

	served, setupErr := handlers(setup, files)
	ready := Ready.Handle(func(context.Context, struct{}) (struct{}, error) { return struct{}{}, setupErr })
	go ReturnMemory()
	line.Serve(context.Background(), maxCalls, append(served, ready)...)
	return nil
}

func confineSelf(setup Setup, files []*os.File) error {
	syscall.Umask(0) // Each new file is given its exact mode.
	if setup.Kind.Network() {
		_, _ = x509.SystemCertPool() // The roots are read once, and are out of reach afterwards.
	}
	var places []confine.Place
	for i, f := range files {
		defer f.Close()
		places = append(places, confine.Place{File: f, Access: setup.Places[i]})
	}
	return confine.Self(places, setup.Kind.Network())
}
