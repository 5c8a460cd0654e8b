package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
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
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, nil, err
	}
	return newLine(ours), theirs, nil
}

// OpenLine returns the end of a line that a file holds. The caller still closes the file.
func OpenLine(f *os.File) (*Line, error) {
	conn, err := unixConn(f)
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

var errNoFile = errors.New("a file was expected, and did not come")

// accept waits for the socket of the next call. It fails only when the line has closed.
func (l *Line) accept() (*net.UnixConn, error) {
	for {
		f, err := receiveFile(l.conn)
		if errors.Is(err, errNoFile) { // This process is out of descriptors. That one caller sees its socket close.
			continue
		}
		if err != nil {
			return nil, err
		}
		conn, err := unixConn(f)
		_ = f.Close()
		if err == nil {
			return conn, nil
		}
	}
}

func unixConn(f *os.File) (*net.UnixConn, error) {
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the file is not a local socket"), conn.Close())
	}
	return local, nil
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	// The lock keeps a child from inheriting the pair. macOS has no flag for that.
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	first := os.NewFile(uintptr(pair[0]), "socket")
	defer first.Close()
	theirs = os.NewFile(uintptr(pair[1]), "socket")
	ours, err = unixConn(first)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

func sendFile(conn *net.UnixConn, f *os.File) error {
	_, _, err := conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(f.Fd())), nil)
	runtime.KeepAlive(f)
	return err
}

func receiveFile(conn *net.UnixConn) (*os.File, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	n, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.EOF
	}
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errNoFile
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return nil, errNoFile
	}
	for _, extra := range fds[1:] { // Padding leaves room for a second.
		_ = syscall.Close(extra)
	}
	return os.NewFile(uintptr(fds[0]), "received"), nil
}
