package rpc

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"

	"countersign/internal/request/wire"
)

// Line is one end of a connection on which one side calls and the other serves. It is safe for concurrent use.
type Line struct {
	conn  *net.UnixConn
	open  context.Context // ends at Close
	close context.CancelFunc

	mu   sync.Mutex
	idle []*net.UnixConn // of calls that this end has made
}

// maxIdle is how many sockets a caller keeps for its next calls.
const maxIdle = 32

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
	for conn := l.takeIdle(); conn != nil; conn = l.takeIdle() {
		_ = conn.Close()
	}
}

func (l *Line) keep(conn *net.UnixConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.idle) == maxIdle || l.open.Err() != nil {
		_ = conn.Close()
		return
	}
	l.idle = append(l.idle, conn)
}

// takeIdle returns nil if no socket is idle.
func (l *Line) takeIdle() (conn *net.UnixConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.idle) - 1; last >= 0 {
		conn, l.idle = l.idle[last], l.idle[:last]
	}
	return conn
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
