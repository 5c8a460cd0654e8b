package testbed

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

// OnThreadOf calls do on a thread that has an account's credentials. The thread is never unlocked, so it exits when do returns.
func OnThreadOf(as Account, do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		for _, call := range []uintptr{syscall.SYS_SETRESGID, syscall.SYS_SETRESUID} {
			if _, _, errno := syscall.RawSyscall(call, uintptr(as), uintptr(as), uintptr(as)); errno != 0 {
				done <- errno
				return
			}
		}
		done <- do()
	}()
	return <-done
}

// Conn is an account's connection to the broker, for messages that are too many or too large for a command each.
// It connects again whenever the broker has hung up. Only one goroutine may use it.
type Conn struct {
	as   Account
	path string
	conn net.Conn
	in   *bufio.Reader
}

// Conn returns a connection to one of the broker's sockets.
func (b *Bed) Conn(as Account, socket string) *Conn {
	return &Conn{as: as, path: filepath.Join(b.Public, socket)}
}

func (c *Conn) connect() error {
	return OnThreadOf(c.as, func() (err error) {
		for {
			c.conn, err = net.Dial("unix", c.path)
			if !errors.Is(err, syscall.EAGAIN) { // The kernel's backlog is full.
				c.in = bufio.NewReader(c.conn)
				return err
			}
			time.Sleep(time.Millisecond)
		}
	})
}

// Close hangs up.
func (c *Conn) Close() {
	if c.conn != nil {
		_ = c.conn.Close() // Nothing is left to send.
		c.conn = nil
	}
}

// Exchange sends one line, which must end in a line feed, and returns the broker's.
func (c *Conn) Exchange(line []byte) (reply []byte, err error) {
	for range 2 { // The broker hangs up after an error, and on a connection that is idle.
		if c.conn == nil {
			if err := c.connect(); err != nil {
				return nil, err
			}
		}
		_, _ = c.conn.Write(line) // The broker may refuse before it has read all.
		reply, err = c.in.ReadBytes('\n')
		if err == nil {
			return reply, nil
		}
		c.Close()
	}
	return nil, err
}

// Line returns a message as Exchange takes it.
func Line(message any) []byte {
	line, _ := json.Marshal(message) // Messages hold only plain data.
	return append(line, '\n')
}

// Send sends an agent's message. An error of the broker's comes back as an answer, with its status and reason.
func (c *Conn) Send(m client.Message) client.Answer {
	var envelope struct{ Reply, Error *client.Answer }
	reply, err := c.Exchange(Line(m))
	if err == nil {
		err = json.Unmarshal(reply, &envelope)
	}
	switch {
	case err != nil:
		return client.Answer{Status: wire.Broken, Message: err.Error()}
	case envelope.Error != nil:
		return *envelope.Error
	}
	return *envelope.Reply
}

// Submit proposes a call.
func (c *Conn) Submit(name string, args action.Args) client.Answer {
	return c.Send(client.Message{Op: "submit", Action: name, Args: args})
}
