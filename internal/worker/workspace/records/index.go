package records

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// index is one version of a file. Records stay text until they are asked for.
type index struct {
	path     string
	text     []byte
	places   map[string]place
	fields   map[string]bool
	faults   map[string]error // by key
	problems []error          // the first few faults
	decode   func(record []byte) (map[string]any, error)
}

type place struct{ start, end, line uint32 }

// cached keeps a failure too, so that a broken file is not parsed again for each request.
type cached struct {
	sync.Mutex
	info  os.FileInfo
	index *index
	err   error
}

func (s *Store) index(ctx context.Context, src Source) (*index, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	entry, _ := s.files.LoadOrStore(src, &cached{})
	c := entry.(*cached)
	c.Lock()
	defer c.Unlock()
	f, info, err := open(src.Path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if os.SameFile(c.info, info) && c.info.Size() == info.Size() && c.info.ModTime().Equal(info.ModTime()) {
		return c.index, c.err
	}
	c.info, c.index = nil, nil
	if info.Size() > maxFile {
		return nil, fmt.Errorf("%s is larger than the limit of 256 MiB; import it into SQLite, and give the source a query", src.Path)
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := text.ReadFrom(transform.NewReader(io.LimitReader(f, info.Size()), unicode.BOMOverride(transform.Nop))); err != nil {
		return nil, fmt.Errorf("cannot read records: %w", err)
	}
	c.info = info
	c.index, c.err = build(src, text.Bytes())
	return c.index, c.err
}

// open does not wait for a writer if path is a pipe.
func open(path string) (*os.File, os.FileInfo, error) {
	notPlain := fmt.Errorf("%s is not a plain file; name a CSV, JSON Lines or SQLite file", path)
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // A worker could not open it to find out.
		return nil, nil, notPlain
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read records: %w", err)
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notPlain
	}
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return f, info, nil
}

func build(src Source, text []byte) (*index, error) {
	x := &index{path: src.Path, text: text, places: map[string]place{}, fields: map[string]bool{}, faults: map[string]error{}}
	key := fieldName(src.Key)
	if key == "" {
		return nil, fmt.Errorf("%s: the source needs a key, the name of the field that identifies a record", src.Path)
	}
	if bytes.HasPrefix(text, []byte("SQLite format 3\x00")) {
		return nil, fmt.Errorf("%s is a SQLite database; give the source a query", src.Path)
	}
	n := 0
	for line := range bytes.Lines(text) {
		if n++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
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
	for key := range x.places {
		if strings.TrimLeft(key, "0123456789") != ".0" {
			return false
		}
	}
	return len(x.places) > 0
}

func (x *index) add(key string, start, end, line int) {
	if first, ok := x.places[key]; ok {
		x.fault(key, line, "line %d has the same key; keep one of them", first.line)
		return
	}
	x.places[strings.Clone(key)] = place{uint32(start), uint32(end), uint32(line)}
}

func (x *index) fault(key string, line int, format string, args ...any) {
	if x.faults[key] != nil {
		return
	}
	err := x.errorf(line, "%w: %s", ErrRecord, fmt.Sprintf(format, args...))
	x.faults[strings.Clone(key)] = err
	if len(x.problems) < maxProblems {
		x.problems = append(x.problems, err)
	}
}

func (x *index) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", x.path, line, fmt.Errorf(format, args...))
}
