// Package records looks records up by key in CSV files, JSON Lines files and
// SQLite databases. Its errors name a file and line, and never quote a value.
package records

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

var (
	// ErrNotFound says that the source is sound and has no record with the key.
	ErrNotFound = errors.New("no such record")
	// ErrRecord marks a fault, such as a duplicate key, that leaves the other records readable.
	ErrRecord = errors.New("unreadable record")
)

// The limits on a source.
const (
	maxFile     = 256 << 20
	maxRecord   = 1 << 20
	maxNesting  = 32
	maxProblems = 10
)

// Source says where records are. With a Query it is a SQLite database; otherwise
// a Path that ends in .jsonl or .ndjson is JSON Lines, and any other is CSV.
type Source struct {
	Path  string
	Key   string // the field that identifies a record, in any letter case; a Query needs none
	Query string // one SELECT with one parameter, written ? or :key
}

// Store keeps each file's text and an index of it, until the file changes.
// The zero value is ready, and safe for concurrent use.
type Store struct {
	files sync.Map // Source to *cached
}

// Lookup returns the record with a key, which the caller may change. Top-level
// names are trimmed and in lower case. Values are strings, and outside CSV also
// json.Number, bool, nil, []any and map[string]any. An error is for an administrator's eyes.
func (s *Store) Lookup(ctx context.Context, src Source, key string) (map[string]any, error) {
	if src.Query != "" {
		_, record, err := query(ctx, src, key)
		if err == nil && record == nil {
			err = ErrNotFound
		}
		return record, err
	}
	x, err := s.index(ctx, src)
	if err != nil {
		return nil, err
	}
	if err := x.faults[key]; err != nil {
		return nil, err
	}
	at, ok := x.spans[key]
	if !ok {
		return nil, ErrNotFound
	}
	return x.decode(x.text[at.start:at.end])
}

// Check loads a source and returns its top-level field names, sorted. If only
// some records are at fault, it returns the names and an error that is ErrRecord.
func (s *Store) Check(ctx context.Context, src Source) (fields []string, err error) {
	if src.Query != "" {
		fields, _, err = query(ctx, src, nil)
		return slices.Sorted(slices.Values(fields)), err
	}
	x, err := s.index(ctx, src)
	if err != nil {
		return nil, err
	}
	problems := slices.Clone(x.problems)
	if more := len(x.faults) - len(problems); more > 0 {
		problems = append(problems, fmt.Errorf("%s: and %d more", src.Path, more))
	}
	return slices.Sorted(maps.Keys(x.fields)), errors.Join(problems...)
}

func fieldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
