package main

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"

	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
)

func newClient() *client.Client {
	if os.Getenv("COUNTERSIGN_URL") != "" {
		return client.Over(carrier{})
	}
	return client.New("")
}

// carrier has countersign-mcp carry each message to a gateway. Linking HTTPS into this program would slow every start of it.
type carrier struct{}

func (carrier) Call(ctx context.Context, m client.Message, reply any) error {
	line, err := wire.Encode(m)
	if err != nil {
		return err
	}
	self, _ := os.Executable() // Without it, the path names nothing.
	program := filepath.Join(filepath.Dir(self), strings.TrimSuffix(filepath.Base(self), "request")+"mcp")
	conn, err := start(program, "--carry")
	if err != nil {
		return wire.Errorf(reasons.NotConfigured, "COUNTERSIGN_URL needs %s, so nothing was sent; install it there (%v)", program, err)
	}
	defer conn.Close()
	return wire.Exchange(ctx, conn, line, reply)
}

// start returns a connection to a program's stdin and stdout. The program ends when that is closed.
func start(argv ...string) (net.Conn, error) {
	ours, theirs, err := wire.SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p, err := os.StartProcess(argv[0], argv, &os.ProcAttr{Files: []*os.File{theirs, theirs, os.Stderr}})
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	go func() { _, _ = p.Wait() }() // Its answer, or the lack of one, says how it did.
	return ours, nil
}
