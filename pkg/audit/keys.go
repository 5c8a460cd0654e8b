package audit

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// ParseKeys reads broker.pub: one note verifier key a line. Its errors quote
// nothing, in case it was given a secret by mistake.
func ParseKeys(data []byte) (note.Verifiers, error) {
	var keys []note.Verifier
	lines := strings.Split(strings.TrimPrefix(string(data), byteOrderMark), "\n")
	for i, text := range lines {
		lines[i] = strings.TrimSpace(text)
		if lines[i] == "" || slices.Contains(lines[:i], lines[i]) {
			continue
		}
		key, err := note.NewVerifier(lines[i])
		if err != nil {
			return nil, fmt.Errorf("line %d is not a public key; use broker.pub from the broker's public directory", i+1)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key; use broker.pub from the broker's public directory")
	}
	return note.VerifierList(keys...), nil
}

// openCheckpoint checks the line that closes a log. It accepts one spelling
// only, since JSON, base64 and notes each let different bytes mean the same.
func openCheckpoint(b []byte, keys note.Verifiers) (Checkpoint, *Fault) {
	edited := &Fault{Reason: "bad_checkpoint", Message: "the checkpoint is not as the broker signed it: it was edited or cut off"}
	var wrapper struct {
		Checkpoint string `json:"checkpoint"`
	}
	if json.Unmarshal(b, &wrapper) != nil {
		return Checkpoint{}, edited
	}
	n, err := note.Open([]byte(wrapper.Checkpoint), keys)
	if _, ok := errors.AsType[*note.UnverifiedNoteError](err); ok {
		return Checkpoint{}, &Fault{Reason: "foreign_checkpoint",
			Message: "none of the given keys signed the checkpoint: the log or the key is another broker's, or the checkpoint is forged"}
	}
	if err != nil {
		return Checkpoint{}, edited
	}
	signed := n.Text + "\n"
	for _, sig := range n.Sigs {
		if _, err := base64.StdEncoding.Strict().DecodeString(sig.Base64); err != nil {
			return Checkpoint{}, edited
		}
		signed += "— " + sig.Name + " " + sig.Base64 + "\n"
	}
	text := strings.Split(n.Text, "\n")
	if len(text) != 4 || !bytes.Equal(b, bytes.TrimSuffix(CheckpointLine([]byte(signed)), []byte("\n"))) {
		return Checkpoint{}, edited
	}
	size, badSize := strconv.ParseUint(text[1], 10, 63)
	root, badRoot := tlog.ParseHash(text[2])
	if badSize != nil || badRoot != nil {
		return Checkpoint{}, edited
	}
	if !slices.ContainsFunc(n.Sigs, func(s note.Signature) bool { return s.Name == text[0] }) {
		return Checkpoint{}, &Fault{Reason: "foreign_checkpoint", Message: "the checkpoint's origin is not the name of the key that signed it"}
	}
	return Checkpoint{Origin: text[0], Tree: tlog.Tree{N: int64(size), Hash: root}}, nil
}
