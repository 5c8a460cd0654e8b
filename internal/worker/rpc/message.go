package rpc

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"

	"countersign/internal/request/wire"
)

// The limits on one message. The largest is a write of 4 MiB with its diff, in which JSON may spend six bytes on each.
const (
	maxHeader = 1 << 20
	maxBody   = 128 << 20
	maxFiles  = 4096
)

var errTooLarge = errors.New("the message is over a limit")

// message is a request or a reply. On the socket it is three sizes, the header, the body, and one byte for each file.
type message struct {
	header
	body []byte
	Attached
}

type header struct {
	Method   string       `json:",omitempty"`
	Error    *remoteError `json:",omitempty"`
	Panicked bool         `json:",omitempty"`
}

type sizes struct{ Header, Body, Files uint32 }

func (m message) write(conn *net.UnixConn) error {
	head, err := json.Marshal(m.header)
	if err != nil {
		return err
	}
	size := sizes{uint32(len(head)), uint32(len(m.body)), uint32(len(m.Files))}
	prefix, err := binary.Append(nil, binary.BigEndian, size)
	if err != nil {
		return err
	}
	parts := net.Buffers{prefix, head, m.body}
	if _, err := parts.WriteTo(conn); err != nil {
		return err
	}
	for _, f := range m.Files {
		if err := wire.SendFile(conn, f); err != nil {
			return err
		}
	}
	return nil
}

func readSizes(conn *net.UnixConn) (size sizes, err error) {
	err = binary.Read(conn, binary.BigEndian, &size)
	return size, err
}

func readMessage(conn *net.UnixConn) (message, error) {
	size, err := readSizes(conn)
	if err != nil {
		return message{}, err
	}
	return size.read(conn)
}

// read reads the rest of a message.
func (size sizes) read(conn *net.UnixConn) (m message, err error) {
	// guard "workers: a message is bounded"
	if size.Header > maxHeader || size.Body > maxBody || size.Files > maxFiles {
		return m, errTooLarge
	}
	data := make([]byte, size.Header+size.Body)
	if _, err := io.ReadFull(conn, data); err != nil {
		return m, err
	}
	if err := json.Unmarshal(data[:size.Header], &m.header); err != nil {
		return m, err
	}
	m.body = data[size.Header:]
	for range size.Files {
		f, err := wire.ReceiveFile(conn)
		if err != nil {
			m.Close()
			return m, err
		}
		m.Files = append(m.Files, f)
	}
	return m, nil
}

// decode reads the body into a pointer, keeping numbers exact. It hands over the files, or closes them if the value takes none.
func (m message) decode(into any) error {
	decoder := json.NewDecoder(bytes.NewReader(m.body))
	decoder.UseNumber()
	err := decoder.Decode(into)
	files, takesFiles := attachedTo(into)
	if err != nil || !takesFiles {
		m.Close()
		return err
	}
	*files = m.Attached
	return nil
}

// Exact is a string that arrives byte for byte, as a secret must. JSON would replace whatever is not UTF-8.
type Exact string

// MarshalText implements encoding.TextMarshaler.
func (e Exact) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(e)), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Exact) UnmarshalText(text []byte) error {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	*e = Exact(data)
	return err
}
