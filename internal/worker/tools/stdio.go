package tools

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
)

// overPipes has a message on each line.
type overPipes struct {
	in  *bufio.Scanner
	out *json.Encoder
}

func newSession(in io.Reader, out io.Writer) *session {
	p := overPipes{bufio.NewScanner(in), newEncoder(out)}
	p.in.Buffer(nil, maxMessage)
	return &session{link: p}
}

func newEncoder(out io.Writer) *json.Encoder {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder
}

func (p overPipes) send(m message) error { return p.out.Encode(m.object) }

func (p overPipes) receive() ([]byte, error) {
	if !p.in.Scan() {
		return nil, ended(p.in)
	}
	return p.in.Bytes(), nil
}

// ended says why a scanner has no more.
func ended(s *bufio.Scanner) error {
	if errors.Is(s.Err(), bufio.ErrTooLong) {
		return errTooLong
	}
	return errors.New("it stopped, or ran out of time, before it answered")
}
