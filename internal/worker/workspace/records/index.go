package records

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

// index is one version of a file. Records stay text until they are asked for.
type index struct {
	path     string
	text     []byte
	spans    map[string]span
	further  map[string][]span // the rows after the first that have a key
	faulty   int               // records
	fields   map[string]bool
	faults   map[string]error // by key
	problems []error          // the first few faults
	decode   func(record []byte) (map[string]any, error)
}

type span struct{ start, end, line uint32 }

func build(src Source, text []byte) (*index, error) {
	x := &index{path: src.Path, text: text, spans: map[string]span{}, further: map[string][]span{}, fields: map[string]bool{}, faults: map[string]error{}}
	key := fieldName(src.Key)
	if key == "" {
		return nil, fmt.Errorf("%s: the source needs a key, the name of the field that identifies a record", src.Path)
	}
	if bytes.HasPrefix(text, []byte("SQLite format 3\x00")) {
		return nil, fmt.Errorf("%s is a SQLite database; give the source a query", src.Path)
	}
	n := 0
	for line := range bytes.Lines(text) {
		n++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, x.errorf(n, `this is not UTF-8 text, or holds a NUL; save the file as UTF-8 ("CSV UTF-8" in a spreadsheet)`)
		}
	}
	if !bytes.Contains(text, []byte("\n")) { // Spreadsheets still offer "Macintosh" line endings.
		x.text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	read := x.readCSV
	if ext := strings.ToLower(filepath.Ext(src.Path)); ext == ".jsonl" || ext == ".ndjson" {
		read = x.readJSONLines
	}
	if err := read(key); err != nil {
		return nil, err
	}
	if x.keysAreDecimals() {
		x.problems = append(x.problems, fmt.Errorf("%s: %w: every key ends in .0, so a whole number finds none; export the keys as text", x.path, ErrRecord))
	}
	return x, nil
}

// keysAreDecimals spots an export that wrote 1001 as 1001.0. Accepting both would give a record two names, and a policy may list only one.
func (x *index) keysAreDecimals() bool {
	for key := range x.spans {
		if strings.TrimLeft(key, "0123456789") != ".0" {
			return false
		}
	}
	return len(x.spans) > 0
}

func (x *index) add(key string, start, end, line int) {
	if first, ok := x.spans[key]; ok {
		x.fault(key, line, "line %d has the same key; keep one of them", first.line)
		return
	}
	x.spans[strings.Clone(key)] = span{uint32(start), uint32(end), uint32(line)}
}

// endsWith reports whether the last line belongs to a key's record.
func (x *index) endsWith(key string) bool {
	return slices.ContainsFunc(append([]span{x.spans[key]}, x.further[key]...), func(at span) bool { return int(at.end) == len(x.text) })
}

// addRow is add for a file in which several rows may share a key.
func (x *index) addRow(key string, start, end, line int) {
	_, known := x.spans[key]
	switch {
	case !known:
		x.add(key, start, end, line)
	case len(x.further[key]) == maxRows:
		x.fault(key, line, "more than %d rows have one key; choose a column that tells records apart", maxRows)
	default:
		key = strings.Clone(key)
		x.further[key] = append(x.further[key], span{uint32(start), uint32(end), uint32(line)})
	}
}

// fault makes a record unreadable. Its key is "" if that is not known.
func (x *index) fault(key string, line int, format string, args ...any) {
	if x.faults[key] != nil {
		return
	}
	err := x.errorf(line, "%w: %s", ErrRecord, fmt.Sprintf(format, args...))
	if key != "" {
		x.faults[strings.Clone(key)] = err
	}
	x.faulty++
	if len(x.problems) < maxProblems {
		x.problems = append(x.problems, err)
	}
}

func (x *index) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", x.path, line, fmt.Errorf(format, args...))
}
