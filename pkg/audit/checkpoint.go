package audit

import (
	"encoding/json"
	"fmt"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// Checkpoint commits to a whole log: the size and root of its tree.
type Checkpoint struct {
	Origin string // "countersign/" and the ledger's id, which is also the name of its keys
	tlog.Tree
}

// Sign returns the checkpoint as a signed note whose text is three lines:
// origin, size, and root in base64.
func (c Checkpoint) Sign(signer note.Signer) ([]byte, error) {
	return note.Sign(&note.Note{Text: fmt.Sprintf("%s\n%d\n%s\n", c.Origin, c.N, c.Hash)}, signer)
}

// CheckpointLine returns the line that closes an exported log.
func CheckpointLine(signed []byte) []byte {
	line, _ := json.Marshal(map[string]string{"checkpoint": string(signed)}) // Strings always encode.
	return append(line, '\n')
}

// KeyID returns the id that records carry for a note key with this hash.
func KeyID(keyHash uint32) string { return fmt.Sprintf("%08x", keyHash) }
