package audit

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// ParseKeys reads broker.pub: one note verifier key a line. Its errors quote
// nothing, in case it was given a secret by mistake.
func ParseKeys(data []byte) (note.Verifiers, error) {
	var keys []note.Verifier
	seen := map[string]bool{} // A key that is listed twice would be ambiguous.
	for i, text := range strings.Split(string(data), "\n") {
		text = strings.TrimSpace(text)
		if text == "" || seen[text] {
			continue
		}
		key, err := note.NewVerifier(text)
		if err != nil {
			return nil, fmt.Errorf("line %d is not a public key; use broker.pub from the broker's public directory", i+1)
		}
		keys, seen[text] = append(keys, key), true
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key; use broker.pub from the broker's public directory")
	}
	return note.VerifierList(keys...), nil
}

// openNote checks a signed note, and returns the lines of its text, of which there must be count. The
// first is the origin, and must be the name of a key that signed it. As C2SP's signed-note requires,
// signatures by unknown keys, such as a witness's, are ignored, and each by a known key must verify.
func openNote(what, signed string, count int, keys note.Verifiers) ([]string, *Fault) {
	n, err := note.Open([]byte(signed), keys)
	if _, ok := errors.AsType[*note.UnverifiedNoteError](err); ok {
		return nil, &Fault{Reason: "foreign_" + what, Message: "none of the given keys signed the " + what +
			": it or the key is another broker's, it is forged, or the key was rotated after this broker.pub was copied"}
	}
	if err != nil {
		return nil, badNote(what)
	}
	lines := strings.Split(strings.TrimSuffix(n.Text, "\n"), "\n")
	// guard "log: a known key's second signature is checked"
	if len(lines) != count || !allSignaturesRead(signed, n) {
		return nil, badNote(what)
	}
	if !slices.ContainsFunc(n.Sigs, func(sig note.Signature) bool { return sig.Name == lines[0] }) {
		return nil, &Fault{Reason: "foreign_" + what, Message: "the " + what + "'s origin is not the name of the key that signed it"}
	}
	return lines, nil
}

// allSignaturesRead reports whether each signature line was verified or is an unknown key's. note.Open
// passes over a known key's second line unchecked, and takes several base64 spellings of one signature.
func allSignaturesRead(signed string, n *note.Note) bool {
	read := map[string]bool{}
	for _, sig := range n.UnverifiedSigs {
		read[signatureLine(sig)] = true
	}
	for _, sig := range n.Sigs {
		_, err := base64.StdEncoding.Strict().DecodeString(sig.Base64)
		read[signatureLine(sig)] = err == nil
	}
	for line := range strings.Lines(strings.TrimPrefix(signed, n.Text+"\n")) {
		if !read[line] {
			return false
		}
	}
	return true
}

func signatureLine(sig note.Signature) string { return "— " + sig.Name + " " + sig.Base64 + "\n" }

func badNote(what string) *Fault {
	return &Fault{Reason: "bad_" + what, Message: "the " + what + " is not as the broker signed it: it was edited, cut off, or saved through another code page"}
}
