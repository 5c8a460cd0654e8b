// Package wire is the framing on the broker's sockets. A client sends one line
// of JSON, and the broker answers with one: {"reply":...} or {"error":...}.
package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"countersign/internal/request/reasons"
)

// MaxMessage is the longest line that the broker reads.
const MaxMessage = 8 << 20

// The files in the public directory.
const (
	AgentSocket    = "agent/agent.sock"
	OperatorSocket = "operator.sock"
	KillSocket     = "kill.sock"    // for approvers alone, and only for kill
	GatewaySocket  = "gateway.sock" // answers only the gateway's account
	SharedDB       = "shared.db"
	PublicKey      = "broker.pub"
)

const systemDir = "/run/countersign"

// Dir returns the public directory that clients use: COUNTERSIGN_DIR, or else the system's.
// Where the system has no broker and this account has a private one, it is that one's.
func Dir() string {
	if dir := os.Getenv("COUNTERSIGN_DIR"); dir != "" {
		return dir
	}
	if _, err := os.Stat(filepath.Join(systemDir, AgentSocket)); err == nil || PrivateDir() == "" {
		return systemDir
	}
	if _, err := os.Stat(PrivatePublicDir()); err != nil {
		return systemDir
	}
	return PrivatePublicDir()
}

// PrivateDir returns the folder of this account's private broker, which countersign-run sets up, or "" if it has no home.
func PrivateDir() string {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "countersign")
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, ".local", "state", "countersign")
	}
	return ""
}

// PrivatePublicDir returns that broker's public directory.
func PrivatePublicDir() string { return filepath.Join(PrivateDir(), "run") }

// Error is an operation that was refused or could not be done.
type Error struct {
	ID        string    `json:"id,omitempty"`
	Status    string    `json:"status"` // "error", "denied", or the status in which the request remains
	Reason    string    `json:"reason"` // a stable code
	Message   string    `json:"message"`
	TriesLeft *int      `json:"tries_left,omitempty"`
	RetryAt   time.Time `json:"retry_at,omitzero"`
}

// Broken is the Status of an Error that is a fault, not a refusal.
const Broken = "error"

func (e *Error) Error() string { return e.Message }

// Has reports whether err is an Error with this reason.
func Has(err error, reason reasons.Reason) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Reason == string(reason)
}

// Errorf returns an Error for something that could not be done.
func Errorf(reason reasons.Reason, format string, args ...any) *Error {
	return &Error{Status: Broken, Reason: string(reason), Message: fmt.Sprintf(format, args...)}
}

// Refusef returns an Error for something that is not allowed.
func Refusef(reason reasons.Reason, format string, args ...any) *Error {
	return &Error{Status: "denied", Reason: string(reason), Message: fmt.Sprintf(format, args...)}
}

// Lost returns an Error for an operation that may have been done.
func Lost(message string) *Error {
	return &Error{Status: "unknown", Reason: string(reasons.ReplyLost), Message: message}
}

// Envelope is the broker's line.
type Envelope struct {
	Reply any    `json:"reply,omitempty"`
	Error *Error `json:"error,omitempty"`
}

// Call sends message to a socket in dir and decodes the answer into reply.
// Every error that it returns is an *Error.
func Call(ctx context.Context, dir, socket string, message, reply any) error {
	conn, err := Open(ctx, dir, socket, message, reply)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// Open is Call for an operation after which the connection has another use. The caller must close it.
func Open(ctx context.Context, dir, socket string, message, reply any) (*net.UnixConn, error) {
	path := filepath.Join(dir, socket)
	line, err := Encode(message)
	if err != nil {
		return nil, err
	}
	conn, err := dial(ctx, path)
	if err != nil {
		return nil, Errorf(reasons.BrokerDown, "cannot reach the broker at %s (%v), so nothing was sent; "+
			"check that it is running and that COUNTERSIGN_DIR names its public_dir", path, errors.Unwrap(err))
	}
	if err := Exchange(ctx, conn, line, reply); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// Encode returns a message's line.
func Encode(message any) ([]byte, error) {
	line, err := json.Marshal(message)
	if err != nil {
		return nil, Errorf(reasons.Invalid, "cannot encode the message: %v", err)
	}
	if len(line) >= MaxMessage {
		return nil, Errorf(reasons.Invalid, "the message has %d bytes, and the most is 8 MiB", len(line))
	}
	return append(line, '\n'), nil
}

// Exchange sends one line on a connection, and decodes the answer into reply.
func Exchange(ctx context.Context, conn net.Conn, line []byte, reply any) error {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	// A broker that refuses early closes its end, so read even if the write failed.
	_, unsent := conn.Write(line)
	envelope := Envelope{Reply: reply}
	unread := json.NewDecoder(conn).Decode(&envelope)
	switch {
	case unread != nil && unsent != nil:
		return Errorf(reasons.BrokerDown, "the broker at %v closed the connection before the message was sent; try again", conn.RemoteAddr())
	case unread != nil:
		return ErrLost()
	case envelope.Error != nil:
		return envelope.Error
	}
	return nil
}

// ErrLost returns the Error for a message that was sent, and had no answer.
func ErrLost() *Error {
	return Lost("the broker's reply was lost, and it may have acted; look at the list before trying again")
}

// dial keeps trying while the socket's backlog is full. Every account shares
// that, so a burst of one's connections must not pass for a broker that is down.
func dial(ctx context.Context, path string) (*net.UnixConn, error) {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		if !errors.Is(err, syscall.EAGAIN) || ctx.Err() != nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}
