package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"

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
	return note.Sign(&note.Note{Text: c.text()}, signer)
}

func (c Checkpoint) text() string { return fmt.Sprintf("%s\n%d\n%s\n", c.Origin, c.N, c.Hash) }

func openCheckpoint(signed string, keys note.Verifiers) (Checkpoint, *Fault) {
	text, fault := openNote("checkpoint", signed, 3, keys)
	if fault != nil {
		return Checkpoint{}, fault
	}
	size, badSize := strconv.ParseUint(text[1], 10, 62)
	root, badRoot := tlog.ParseHash(text[2])
	if badSize != nil || badRoot != nil {
		return Checkpoint{}, badNote("checkpoint")
	}
	return Checkpoint{Origin: text[0], Tree: tlog.Tree{N: int64(size), Hash: root}}, nil
}

// openCheckpointLine checks the line that closes a log, which has one spelling only.
func openCheckpointLine(b []byte, keys note.Verifiers) (Checkpoint, *Fault) {
	var wrapper struct {
		Checkpoint string `json:"checkpoint"`
	}
	err := json.Unmarshal(b, &wrapper)
	if err != nil || !bytes.Equal(b, bytes.TrimSuffix(CheckpointLine([]byte(wrapper.Checkpoint)), []byte("\n"))) {
		return Checkpoint{}, badNote("checkpoint")
	}
	return openCheckpoint(wrapper.Checkpoint, keys)
}

// CheckpointLine returns the line that closes an exported log.
func CheckpointLine(signed []byte) []byte {
	line, _ := json.Marshal(map[string]string{"checkpoint": string(signed)}) // Strings always encode.
	return append(line, '\n')
}

// KeyID returns the id that records carry for a note key with this hash.
func KeyID(keyHash uint32) string { return fmt.Sprintf("%08x", keyHash) }
