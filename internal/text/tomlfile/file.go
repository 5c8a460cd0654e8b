// Package tomlfile reads TOML that people write, strictly. A key has one
// spelling, an unknown key is an error, and each error names its file and line.
package tomlfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/BurntSushi/toml"
)

// The limits on a file.
const (
	MaxSize     = 4 << 20
	maxNesting  = 32
	maxProblems = 10
)

// File is a parsed file and the problems found in it so far.
type File struct {
	name      string
	positions func() *position
	tables    []*Table
	problems  []problem
}

type problem struct {
	table   *Table
	key     string
	format  string // put together only if it is shown
	args    []any
	missing bool
}

// Parse returns a file and its top table. Read every key that may be there, then call Err.
func Parse(name, source string) (*File, *Table, error) {
	if len(source) > MaxSize {
		return nil, nil, fmt.Errorf("%s is larger than the limit of 4 MiB", name)
	}
	bare := skeleton(source)
	if line := tooDeep(source, bare); line > 0 {
		return nil, nil, fmt.Errorf("%s:%d: tables or lists nest deeper than the limit of %d", name, line, maxNesting)
	}
	values := map[string]any{}
	meta, err := toml.Decode(source, &values)
	if err != nil {
		if syntax, ok := errors.AsType[toml.ParseError](err); ok {
			return nil, nil, fmt.Errorf("%s:%d: %s", name, syntax.Position.Line, explain(source, syntax))
		}
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	keys := meta.Keys()
	f := &File{name: name, positions: sync.OnceValue(func() *position { return positions(source, bare, keys) })}
	return f, f.table(nil, values), nil
}

// quotation matches what the parser's messages repeat of the source.
var quotation = regexp.MustCompile(` ?["'].*["']`)

// explain describes a syntax error and its usual causes, without quoting a value, which may be a secret.
func explain(source string, err toml.ParseError) string {
	lines := strings.Split(source, "\n")
	text, _, _ := strings.Cut(lines[min(max(err.Position.Line, 1), len(lines))-1], "#")
	_, value, assigns := strings.Cut(text, "=")
	value = strings.TrimSpace(value)
	switch {
	case strings.Contains(err.Message, "already"), strings.Contains(err.Message, "UTF-"):
		return err.Message
	case strings.Contains(strings.TrimSuffix(source, "\r"), "\r") && len(lines) == 1:
		return "the lines end in CR alone; save the file with LF or CRLF line endings"
	case strings.ContainsAny(text, "“”‘’"):
		return `these quotes are curly; use straight quotes (")`
	case strings.ContainsAny(text, "\u00a0\u200b\u202f"):
		return "this line has a no-break or zero-width space; type it again with plain spaces"
	case strings.Contains(value, ",") && strings.Trim(value, "0123456789,.") == "":
		return "a comma could mean thousands or decimals, so write it like 1000 or 12.50"
	case assigns && !strings.ContainsAny(value, `"'[{`):
		return "this is not a valid key = value; text goes in double quotes, and true and false are in lower case"
	case len(quotation.FindString(err.Message)) > len(` '.' or '=', but got '\n'`):
		return quotation.ReplaceAllString(err.Message, "")
	}
	return err.Message
}

// Err returns the problems, in the order of their lines, or nil. It counts each key that was not read as one.
func (f *File) Err() error {
	var problems []problem
	misspelt := map[*Table]bool{}
	for _, t := range f.tables {
		unknown := t.unknown()
		problems = append(problems, unknown...)
		misspelt[t] = len(unknown) > 0
	}
	for _, p := range f.problems {
		// A misspelt key is also a missing one: say it once.
		if !p.missing || !misspelt[p.table] {
			problems = append(problems, p)
		}
	}
	type placed struct {
		line int
		text string
	}
	var found []placed
	for _, p := range problems[:min(len(problems), maxProblems)] {
		found = append(found, placed{f.line(append(slices.Clone(p.table.path), p.key)), fmt.Sprintf(p.format, p.args...)})
	}
	slices.SortStableFunc(found, func(a, b placed) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, p := range found {
		errs = append(errs, fmt.Errorf("%s:%d: %s", f.name, p.line, p.text))
	}
	if more := len(problems) - len(found); more > 0 {
		errs = append(errs, fmt.Errorf("%s: and %d more", f.name, more))
	}
	return errors.Join(errs...)
}

// Where returns "file:line" for a path of keys and list positions, or for as much of it as exists.
func (f *File) Where(path ...any) string { return fmt.Sprintf("%s:%d", f.name, f.line(path)) }
