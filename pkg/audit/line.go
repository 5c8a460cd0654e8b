package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
)

// hexSize is the length of a SHA-256 hash in hex.
const hexSize = 2 * sha256.Size

// line is an exported entry, sliced by its fixed layout. Verifying hashes exact
// bytes and needs few fields, so it has no use for a JSON decoder.
type line struct {
	hash, record, rule, args []byte
}

// splitLine undoes AppendLine. A wrong split cannot pass: each part is then compared with a hash.
func splitLine(b []byte) (l line, ok bool) {
	if b, ok = bytes.CutPrefix(b, []byte(`{"hash":"`)); !ok || len(b) < hexSize {
		return l, false
	}
	l.hash = b[:hexSize]
	if b, ok = bytes.CutPrefix(b[hexSize:], []byte(`","record":`)); !ok {
		return l, false
	}
	if b, ok = bytes.CutSuffix(b, []byte(`}`)); !ok {
		return l, false
	}
	b, l.args = cutOpening(b, `,"args":`)
	l.record, l.rule = cutOpening(b, `,"rule":`)
	return l, true
}

// cutOpening cuts b at the first object under the given key. JSON escapes the
// quotes in strings, and a record has only strings under these keys.
func cutOpening(b []byte, key string) (before, opening []byte) {
	for i := 0; ; i++ {
		n := bytes.IndexByte(b[i:], '{')
		if n < 0 {
			return b, nil
		}
		i += n
		if before, ok := bytes.CutSuffix(b[:i], []byte(key)); ok {
			return before, b[i:]
		}
	}
}

// header is what verifying needs from a record.
type header struct {
	version, seq int64
	prev, kind   []byte
	simulated    bool
	time         []byte
	rest         []byte // the fields between type and the commitments
	rule, args   []byte // commitments
}

// readHeader reads the fields that Seal writes first and last. The version is
// set even when the rest cannot be read.
func readHeader(b []byte) (h header, ok bool) {
	if h.version, b, ok = number(b, `{"v":`); !ok {
		return h, false
	}
	if h.seq, b, ok = number(b, `,"seq":`); !ok {
		return h, false
	}
	if h.prev, b, ok = word(b, `,"prev":"`); !ok {
		return h, false
	}
	if h.time, b, ok = word(b, `,"time":"`); !ok {
		return h, false
	}
	for _, key := range []string{`,"broker":"`, `,"key":"`} {
		if _, b, ok = word(b, key); !ok {
			return h, false
		}
	}
	b, h.simulated = bytes.CutPrefix(b, []byte(`,"simulated":true`))
	if h.kind, b, ok = word(b, `,"type":"`); !ok {
		return h, false
	}
	b, ok = bytes.CutSuffix(b, []byte(`}`))
	b, h.args = cutCommitment(b, `,"args":"`)
	h.rest, h.rule = cutCommitment(b, `,"rule":"`)
	return h, ok
}

func number(b []byte, key string) (n int64, rest []byte, ok bool) {
	b, ok = bytes.CutPrefix(b, []byte(key))
	end := bytes.IndexByte(b, ',')
	if !ok || end < 0 {
		return 0, nil, false
	}
	n, err := strconv.ParseInt(string(b[:end]), 10, 64)
	return n, b[end:], err == nil
}

func word(b []byte, key string) (value, rest []byte, ok bool) {
	if b, ok = bytes.CutPrefix(b, []byte(key)); !ok {
		return nil, nil, false
	}
	for i := 0; ; i++ {
		n := bytes.IndexByte(b[i:], '"')
		if n < 0 {
			return nil, nil, false
		}
		i += n
		if i == 0 || b[i-1] != '\\' || (i-len(bytes.TrimRight(b[:i], `\`)))%2 == 0 {
			return b[:i], b[i+1:], true
		}
	}
}

func cutCommitment(b []byte, key string) (before, commitment []byte) {
	start := len(b) - hexSize - 1
	if start < 0 || b[len(b)-1] != '"' {
		return b, nil
	}
	if before, ok := bytes.CutSuffix(b[:start], []byte(key)); ok {
		return before, b[start : len(b)-1]
	}
	return b, nil
}

// spells reports whether text is sum in lower-case hex, its only accepted spelling.
func spells(text []byte, sum [sha256.Size]byte) bool {
	var want [hexSize]byte
	hex.Encode(want[:], sum[:])
	return bytes.Equal(text, want[:])
}
