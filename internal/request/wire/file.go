package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
)

// ErrNoFile means that a byte came without its file.
var ErrNoFile = errors.New("a file was expected, and did not come")

// SendFile sends one byte, with a copy of an open file.
func SendFile(conn *net.UnixConn, f *os.File) error {
	_, _, err := conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(f.Fd())), nil)
	runtime.KeepAlive(f)
	return err
}

// ReceiveFile reads what SendFile sent.
func ReceiveFile(conn *net.UnixConn) (*os.File, error) {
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
		return nil, ErrNoFile
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return nil, ErrNoFile
	}
	for _, extra := range fds[1:] { // Padding leaves room for a second.
		_ = syscall.Close(extra)
	}
	return os.NewFile(uintptr(fds[0]), "received"), nil
}

// UnixConn returns the local socket that a file holds. The caller still closes the file.
func UnixConn(f *os.File) (*net.UnixConn, error) {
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

// SocketPair returns one end of a connection, and the other as a file for another process.
func SocketPair() (ours *net.UnixConn, theirs *os.File, err error) {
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
	ours, err = UnixConn(first)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}
