package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// lineEnd is what pasting a note may leave at the end of its lines.
var lineEnd = regexp.MustCompile(`[ \t\r]+\n`)

// ReadCheckpoint returns the checkpoint in a signed note, a receipt or an
// exported log. It checks the checkpoint's signature, and nothing around it.
func ReadCheckpoint(r io.Reader, keys note.Verifiers) (Checkpoint, error) {
	in := bufio.NewReader(r)
	start, _ := in.Peek(16) // Reading reports what matters.
	read := func(in io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(in, maxReceipt)) }
	if bytes.Contains(start, []byte(`{"hash":`)) {
		read = lastLine
	}
	data, err := read(in)
	if err != nil {
		return Checkpoint{}, err
	}
	text := strings.TrimSpace(string(data))
	holder := struct{ Checkpoint string }{}
	if json.Unmarshal([]byte(text), &holder) != nil {
		holder.Checkpoint = lineEnd.ReplaceAllString(text, "\n") + "\n"
	}
	if !strings.Contains(holder.Checkpoint, "\n\n") {
		return Checkpoint{}, errors.New("it holds no checkpoint; give the output of 'countersign-broker checkpoint', a whole export or a receipt")
	}
	c, fault := openCheckpoint(holder.Checkpoint, keys)
	if fault != nil {
		return Checkpoint{}, fault
	}
	return c, nil
}

func lastLine(in io.Reader) (last []byte, err error) {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, 2*maxLine)
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) > 0 {
			last = append(last[:0], lines.Bytes()...)
		}
	}
	return last, lines.Err()
}

// history compares a log, as it grows, with earlier checkpoints.
type history struct {
	earlier []Checkpoint // smallest first
	next    int          // the first whose size the log has not reached
	forked  bool         // the log's root differed from that checkpoint's
}

func (h *history) reach(tree *frontier) {
	for !h.forked && h.next < len(h.earlier) && h.earlier[h.next].N == tree.size {
		h.forked = h.earlier[h.next].Hash != tree.root()
		if !h.forked {
			h.next++
		}
	}
}

// fault judges the whole log, whose own checkpoint is c.
func (h *history) fault(c Checkpoint) *Fault {
	for _, e := range h.earlier {
		if e.Origin != c.Origin {
			return &Fault{Reason: "other_ledger", Message: fmt.Sprintf("it is the log of %s, and the earlier checkpoint is of %s", c.Origin, e.Origin)}
		}
	}
	if h.next == len(h.earlier) {
		return nil
	}
	size, agreed := h.earlier[h.next].N, int64(0)
	if !h.forked {
		return &Fault{Reason: "rolled_back", Message: fmt.Sprintf(
			"it has %d records, and the broker once signed for %d: the history was rolled back, or this export is older than that checkpoint", c.N, size)}
	}
	for _, e := range h.earlier[:h.next] {
		if e.N < size {
			agreed = e.N
		}
	}
	return &Fault{Reason: "forked", Message: fmt.Sprintf(
		"the broker signed two histories, which part between records %d and %d: someone with its key rewrote the log, or it was restored from a backup", agreed+1, size)}
}
