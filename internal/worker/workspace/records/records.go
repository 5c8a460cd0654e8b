// Package records looks records up by key in CSV files, JSON Lines files, and
// SQLite and PostgreSQL databases. Its errors name a file and line, and never quote a value.
package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"countersign/internal/text/address"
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

// Source says where records are. With a URL it is a PostgreSQL database, and with only a Query a SQLite one.
// Otherwise a Path that ends in .jsonl or .ndjson is JSON Lines, and any other is CSV.
type Source struct {
	Path  string
	URL   string
	Key   string // the field that identifies a record, in any letter case; a Query needs none
	Query string // one SELECT with one parameter: $1 for PostgreSQL, and otherwise ? or :key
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
		_, record, err := src.ask(ctx, key)
		if err == nil && record == nil {
			err = ErrNotFound
		}
		return record, err
	}
	x, err := s.settled(ctx, src, key)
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
	record, err := x.decode(x.text[at.start:at.end])
	if err != nil || x.further[key] == nil {
		return record, err
	}
	rows := []map[string]any{record}
	for _, at := range x.further[key] {
		row, err := x.decode(x.text[at.start:at.end])
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	return merge(rows, fieldName(src.Key)), nil
}

// ask returns a query's columns, and its row for a key or nil.
func (src Source) ask(ctx context.Context, key any) (fields []string, record map[string]any, err error) {
	if src.URL != "" {
		return queryPostgres(ctx, src, key)
	}
	return query(ctx, src, key)
}

// Phones returns, for each of these fields that has one, the first line on which it holds a phone number with no calling code.
func (s *Store) Phones(ctx context.Context, src Source, fields []string) (map[string]uint32, error) {
	x, err := s.index(ctx, src)
	if err != nil {
		return nil, err
	}
	lines := map[string]uint32{}
	for _, at := range x.spans {
		record, _ := x.decode(x.text[at.start:at.end]) // Check reports one that is faulty.
		for _, name := range fields {
			if text, _ := record[name].(string); address.IsNational(text) {
				lines[name] = min(at.line, cmp.Or(lines[name], at.line))
			}
		}
	}
	return lines, ctx.Err()
}

// Check loads a source and returns its top-level field names, sorted. If only
// some records are at fault, it returns the names and an error that is ErrRecord.
func (s *Store) Check(ctx context.Context, src Source) (fields []string, err error) {
	if src.Query != "" {
		fields, _, err = src.ask(ctx, nil)
		return slices.Sorted(slices.Values(fields)), err
	}
	x, err := s.index(ctx, src)
	if err != nil {
		return nil, err
	}
	problems := slices.Clone(x.problems)
	if more := x.faulty - len(problems); more > 0 {
		problems = append(problems, fmt.Errorf("%s: and %d more", src.Path, more))
	}
	return slices.Sorted(maps.Keys(x.fields)), errors.Join(problems...)
}

func fieldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
