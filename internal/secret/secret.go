// Package secret turns references to secrets into their values.
package secret

import (
	"fmt"
	"os"
	"strings"
)

// Ref names a secret without holding it, such as "file:/etc/countersign/stripe-key".
type Ref string

// File returns the path of a file: reference, or "".
func (r Ref) File() string {
	if path, ok := strings.CutPrefix(string(r), "file:"); ok {
		return path
	}
	return ""
}

// Read returns the secret, without the line ending or byte order mark that an editor adds.
func (r Ref) Read() (string, error) {
	data, err := os.ReadFile(r.File())
	if err != nil {
		return "", fmt.Errorf("cannot read a secret: %w", err)
	}
	value := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if value == "" {
		return "", fmt.Errorf("%s is empty; put the secret in it", r.File())
	}
	return value, nil
}
