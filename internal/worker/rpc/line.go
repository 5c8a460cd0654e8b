package rpc

import (
	"context"
	"errors"
	"net"
	"os"

	"countersign/internal/request/wire"
)

// Line is one end of a connection on which one side calls and the other serves. It is safe for concurrent use.
type Line struct {
	conn  *net.UnixConn
	open  context.Context // ends at Close
	close context.CancelFunc
}

func newLine(conn *net.UnixConn) *Line {
	l := &Line{conn: conn}
	l.open, l.close = context.WithCancel(context.Background())
	return l
}

// NewLine returns one end of a line, and the other as a file for [OpenLine] in another process.
func NewLine() (*Line, *os.File, error) {
	ours, theirs, err := wire.SocketPair()
	if err != nil {
		return nil, nil, err
	}
	return newLine(ours), theirs, nil
}

// OpenLine returns the end of a line that a file holds. The caller still closes the file.
func OpenLine(f *os.File) (*Line, error) {
	conn, err := wire.UnixConn(f)
	if err != nil {
		return nil, err
	}
	return newLine(conn), nil
}

// Close ends the line, and drops the calls that this end is serving.
func (l *Line) Close() {
	l.close()
	_ = l.conn.Close()
}

// accept waits for the socket of the next call. It fails only when the line has closed.
func (l *Line) accept() (*net.UnixConn, error) {
	for {
		f, err := wire.ReceiveFile(l.conn)
		if errors.Is(err, wire.ErrNoFile) { // This process is out of descriptors. That one caller sees its socket close.
			continue
		}
		if err != nil {
			return nil, err
		}
		conn, err := wire.UnixConn(f)
		_ = f.Close()
		if err == nil {
			return conn, nil
		}
	}
}
