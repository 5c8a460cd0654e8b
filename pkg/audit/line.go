package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
)

// hexSize is the length of a SHA-256 hash in hex.
const hexSize = 2 * sha256.Size

// line is an exported entry, cut into the exact bytes that are hashed.
type line struct {
	hash, record, rule, args []byte
}

// splitLine undoes AppendLine. A wrong split cannot pass: each part is then compared with a hash.
func splitLine(b []byte) (l line, ok bool) {
	b, opened := bytes.CutPrefix(b, []byte(`{"hash":"`))
	if !opened || len(b) < hexSize {
		return l, false
	}
	l.hash = b[:hexSize]
	b, hasRecord := bytes.CutPrefix(b[hexSize:], []byte(`","record":`))
	b, closed := bytes.CutSuffix(b, []byte(`}`))
	b, l.args = cutOpening(b, `,"args":`)
	l.record, l.rule = cutOpening(b, `,"rule":`)
	return l, hasRecord && closed
}

// cutOpening cuts b at the first object under the given key. Nothing in the record can match:
// it has only strings under these keys, and JSON escapes the quotes inside a string.
func cutOpening(b []byte, key string) (before, opening []byte) {
	i := bytes.Index(b, []byte(key+"{"))
	if i < 0 {
		return b, nil
	}
	return b[:i], b[i+len(key):]
}

// spells reports whether text is sum in lower-case hex, its only accepted spelling.
func spells(text string, sum [sha256.Size]byte) bool {
	var want [hexSize]byte
	hex.Encode(want[:], sum[:])
	return text == string(want[:])
}
