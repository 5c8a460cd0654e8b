package proxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"countersign/internal/text/redact"
)

// The parts of the first two bytes of a WebSocket frame (RFC 6455, section 5.2).
const (
	finalBit, extensionBits, opcodeBits, controlBit = 0x80, 0x70, 0x0f, 0x08
	maskBit                                         = 0x80
	continuation                                    = 0
	shortest16, marks16, marks64                    = 126, 126, 127
)

// maskFrames passes a server's frames on without the secrets. A secret may span the frames
// of one message, and the end of a message is never held back, so messages are framed anew.
func maskFrames(to io.Writer, from io.Reader, masker *redact.Masker) error {
	in := bufio.NewReaderSize(from, bufferSize)
	var ready bytes.Buffer // of the current message, and not yet sent
	message := masker.Stream(&ready)
	var opcode byte
	send := func(final byte) error {
		err := writeFrame(to, final|opcode, ready.Bytes())
		ready.Reset()
		opcode = continuation
		return err
	}
	for {
		first, left, err := readFrameHead(in)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if first&controlBit != 0 {
			if err := maskControl(to, in, first, left, masker); err != nil {
				return err
			}
			continue
		}
		if first&opcodeBits != continuation {
			opcode = first & opcodeBits
		}
		for left > 0 {
			n, err := io.CopyN(message, in, min(left, bufferSize))
			left -= n
			if err == nil && ready.Len() > 0 && (left > 0 || first&finalBit == 0) {
				err = send(0)
			}
			if err != nil {
				return err
			}
		}
		if first&finalBit != 0 {
			_ = message.End() // A buffer takes all.
			if err := send(finalBit); err != nil {
				return err
			}
		}
	}
}

func maskControl(to io.Writer, in io.Reader, first byte, size int64, masker *redact.Masker) error {
	if size >= shortest16 {
		return errUnreadableFrame
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(in, payload); err != nil {
		return err
	}
	return writeFrame(to, first, []byte(masker.String(string(payload))))
}

var errUnreadableFrame = errors.New("a frame is masked, compressed or malformed, so it cannot be scrubbed")

func readFrameHead(in io.Reader) (first byte, size int64, err error) {
	var head [2]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return 0, 0, err
	}
	switch size = int64(head[1]); size {
	case marks16:
		var short uint16
		err = binary.Read(in, binary.BigEndian, &short)
		size = int64(short)
	case marks64:
		err = binary.Read(in, binary.BigEndian, &size)
	}
	if head[0]&extensionBits != 0 || head[1]&maskBit != 0 || size < 0 {
		return 0, 0, errUnreadableFrame
	}
	return head[0], size, err
}

func writeFrame(to io.Writer, first byte, payload []byte) error {
	frame := []byte{first}
	switch size := len(payload); {
	case size < shortest16:
		frame = append(frame, byte(size))
	case size < 1<<16:
		frame = binary.BigEndian.AppendUint16(append(frame, marks16), uint16(size))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, marks64), uint64(size))
	}
	_, err := to.Write(append(frame, payload...))
	return err
}
