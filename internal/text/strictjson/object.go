// Package strictjson guards against JSON that two readers could understand differently, or that is nested too deeply to decode.
package strictjson

import (
	"encoding/json"
	"fmt"
)

// A DuplicateKeyError reports a key that an object already has. Its message does not quote the key, which may be confidential.
type DuplicateKeyError struct {
	Key      string
	Position int // of the member, from 1
}

func (e *DuplicateKeyError) Error() string {
	return fmt.Sprintf("key %d of an object repeats an earlier one", e.Position)
}

// Exact is the normalization under which only identical keys are duplicates.
func Exact(key string) string { return key }

// Members reads the rest of an object, after its opening brace. It calls read with each key, and read must
// consume that key's value from d. Two keys that normalize to the same text give a *DuplicateKeyError.
func Members(d *json.Decoder, normalize func(string) string, read func(key string) error) error {
	seen := map[string]bool{}
	for d.More() {
		token, err := d.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // The decoder allows nothing else here.
		normal := normalize(key)
		if seen[normal] {
			return &DuplicateKeyError{Key: key, Position: len(seen) + 1}
		}
		seen[normal] = true
		if err := read(key); err != nil {
			return err
		}
	}
	_, err := d.Token() // the closing brace
	return err
}
