package request

import (
	"crypto/rand"
	"strings"
)

// An id is a letter and seven more characters, with none that look alike.
const alphabet = "abcdefghjkmnpqrstvwxyz23456789"

// ValidID reports whether id could be a request's.
func ValidID(id string) bool { return len(id) == 8 && strings.Trim(id, alphabet) == "" }

// NewID returns a random request id, which may be taken.
func NewID() string {
	id := make([]byte, 8)
	_, _ = rand.Read(id) // It never fails.
	for i, b := range id {
		id[i] = alphabet[int(b)%(22+8*min(i, 1))]
	}
	return string(id)
}
