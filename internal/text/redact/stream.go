package redact

import (
	"bytes"
	"io"
	"math"
)

// Masker overwrites values with stars. Lengths stay as they were, so whatever frames the text stays valid.
// Unlike a Scrubber it does not look across line breaks, because it would have to hold back the end of an event.
type Masker struct {
	forms   [][]byte
	longest int
	starts  [256]bool // the first bytes of the forms

	// Only a long run of such bytes can hold a form. They are all that is visible in ASCII, and any other that
	// a form has, so that the time which is saved by skipping the rest says next to nothing of a value.
	shortest int
	inRun    [256]bool
}

// NewMasker returns a Masker for the values, plain or in base64, hex, JSON or URL encoding.
func NewMasker(values ...string) *Masker {
	var s Scrubber
	for _, value := range values {
		s.Add(value, "")
	}
	m := &Masker{shortest: math.MaxInt32}
	for c := '!'; c <= '~'; c++ {
		m.inRun[c] = true
	}
	for _, f := range s.forms {
		m.forms = append(m.forms, []byte(f.text))
		m.longest = max(m.longest, len(f.text))
		m.starts[f.text[0]] = true
		m.shortest = min(m.shortest, len(f.text))
		for _, c := range []byte(f.text) {
			m.inRun[c] = true
		}
	}
	return m
}

// String returns a whole text without the values.
func (m *Masker) String(text string) string {
	masked, _ := m.mask([]byte(text), 0, len(text))
	return string(masked)
}

// mask returns data[:until] without the values, and without its first covered bytes. A value may
// run on past until, and over says how far. data is not changed, so that values which overlap are all found.
func (m *Masker) mask(data []byte, covered, until int) (masked []byte, over int) {
	masked, copied := data[:until], false
	hide := func(from, to int) {
		if !copied {
			masked, copied = bytes.Clone(masked), true
		}
		for i := from; i < min(to, until); i++ {
			masked[i] = '*'
		}
		over = max(over, to-until)
	}
	if covered > 0 {
		hide(0, covered)
	}
	const window = 16 << 10
	for from := m.nextRun(data, 0); from < until; from = m.nextRun(data, from+window) {
		to := min(from+window, until)
		for _, form := range m.forms {
			within := data[:min(to+len(form)-1, len(data))]
			for at := from; at < to; at++ {
				i := bytes.Index(within[at:], form)
				if i < 0 {
					break
				}
				at += i
				hide(at, at+len(form))
			}
		}
	}
	return masked, over
}

// nextRun returns the first place, from a given one on, at which a form could start, or len(data).
func (m *Masker) nextRun(data []byte, from int) int {
	for at := from + m.shortest - 1; at < len(data); at-- {
		if !m.inRun[data[at]] {
			from, at = at+1, at+1+m.shortest
		} else if at == from {
			return from
		}
	}
	return len(data)
}

// undecided returns where the longest end of data starts that could begin a value, or len(data).
func (m *Masker) undecided(data []byte) int {
	for at := max(len(data)-m.longest+1, 0); at < len(data); at++ {
		if !m.starts[data[at]] {
			continue
		}
		for _, form := range m.forms {
			if len(form) > len(data)-at && bytes.HasPrefix(form, data[at:]) {
				return at
			}
		}
	}
	return len(data)
}

// Stream masks a text that arrives in pieces.
type Stream struct {
	masker  *Masker
	to      io.Writer
	held    []byte
	covered int // bytes at the start of held that belong to a value
}

// Stream returns a writer that passes each piece on at once, but for an end that could begin a value.
func (m *Masker) Stream(to io.Writer) *Stream { return &Stream{masker: m, to: to} }

func (s *Stream) Write(piece []byte) (int, error) {
	data := piece
	if len(s.held) > 0 {
		data = append(s.held, piece...) //nolint:gocritic // held is set again below.
	}
	// guard "proxy: a secret cannot hide between two pieces"
	err := s.pass(data, s.masker.undecided(data))
	return len(piece), err
}

// End passes on what was held back, once the text is known to be whole. The Stream can then take another text.
func (s *Stream) End() error { return s.pass(s.held, len(s.held)) }

func (s *Stream) pass(data []byte, until int) (err error) {
	masked, over := s.masker.mask(data, s.covered, until)
	if until > 0 {
		_, err = s.to.Write(masked)
	}
	s.held, s.covered = append(s.held[:0], data[until:]...), over
	return err
}
