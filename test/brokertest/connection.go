package brokertest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"countersign/internal/monitor"
	"countersign/internal/request"
	"countersign/test/testbed"
)

// peerName is the name of the socket that a Peer connects from: its uid, and a serial number.
const peerName = "peer-%d-%d"

// replyWithin is longer than the broker holds any reply.
const replyWithin = 2 * time.Minute

// peerOf reads the uid from the name of the client's socket. For any other client, such as pkg/client's, it asks the kernel.
func peerOf(conn *net.UnixConn) (request.Peer, error) {
	var uid uint32
	var serial int64
	if _, err := fmt.Sscanf(filepath.Base(fmt.Sprint(conn.RemoteAddr())), peerName, &uid, &serial); err != nil {
		return monitor.KernelPeer(conn)
	}
	return request.Peer{UID: uid}, nil
}

// exchange sends one message as an account, and returns the broker's line.
func (b *Broker) exchange(as testbed.Account, socket string, message any) ([]byte, error) {
	from := filepath.Join(b.Dir, fmt.Sprintf(peerName, as, b.connections.Add(1)))
	defer os.Remove(from)
	conn, err := net.DialUnix("unix", &net.UnixAddr{Name: from}, &net.UnixAddr{Name: filepath.Join(b.Public, socket)})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(replyWithin)); err != nil {
		return nil, err
	}
	if err := json.NewEncoder(conn).Encode(message); err != nil {
		return nil, err
	}
	return bufio.NewReader(conn).ReadBytes('\n')
}
