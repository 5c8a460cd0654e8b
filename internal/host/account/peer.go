package account

import (
	"errors"
	"net"
)

// Peer returns the account at the other end of a connection, as the kernel recorded it.
func Peer(conn *net.UnixConn) (uid uint32, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(fd uintptr) { uid, err = peer(int(fd)) })
	return uid, errors.Join(closed, err)
}
