// Package tomlfile reads TOML that people write, strictly. A key has one
// spelling, an unknown key is an error, and each error names its file and line.
package tomlfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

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
	name     string
	source   string
	tables   []*Table
	problems []problem
}

type problem struct {
	table   *Table
	key     string
	text    string
	missing bool
}

// Parse returns a file and its top table. Read every key that may be there, then call Err.
func Parse(name, source string) (*File, *Table, error) {
	if len(source) > MaxSize {
		return nil, nil, fmt.Errorf("%s is larger than the limit of 4 MiB", name)
	}
	if line := tooDeep(source); line > 0 {
		return nil, nil, fmt.Errorf("%s:%d: brackets nest deeper than the limit of %d", name, line, maxNesting)
	}
	values := map[string]any{}
	if _, err := toml.Decode(source, &values); err != nil {
		if syntax, ok := errors.AsType[toml.ParseError](err); ok {
			return nil, nil, fmt.Errorf("%s:%d: %s%s", name, syntax.Position.Line, syntax.Message, hint(source, syntax.Position.Line))
		}
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	f := &File{name: name, source: source}
	return f, f.table(nil, values), nil
}

func tooDeep(source string) (line int) {
	depth := 0
	for i, c := range []byte(source) {
		switch c {
		case '[', '{':
			if depth++; depth > maxNesting {
				return 1 + strings.Count(source[:i], "\n")
			}
		case ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return 0
}

// hint explains the usual causes of a syntax error, without quoting a line that may hold a secret.
func hint(source string, line int) string {
	lines := strings.Split(source, "\n")
	if line < 1 || line > len(lines) {
		return ""
	}
	text, _, _ := strings.Cut(lines[line-1], "#")
	_, value, assigns := strings.Cut(text, "=")
	value = strings.TrimSpace(value)
	switch {
	case strings.ContainsAny(text, "“”‘’"):
		return `; use straight quotes (")`
	case strings.Contains(value, ",") && strings.Trim(value, "0123456789,.") == "":
		return "; a comma could mean thousands or decimals, so write it like 1000 or 12.50"
	case assigns && !strings.ContainsAny(value, `"'`):
		return "; text goes in double quotes"
	}
	return ""
}

// Err returns the problems, in the order of their lines, or nil. It counts each key that was not read as one.
func (f *File) Err() error {
	problems := slices.Clone(f.problems)
	for _, t := range f.tables {
		if unknown := t.unknown(); len(unknown) > 0 {
			// A misspelt key is also a missing one: say it once.
			problems = slices.DeleteFunc(problems, func(p problem) bool { return p.table == t && p.missing })
			problems = append(unknown, problems...)
		}
	}
	type placed struct {
		line int
		text string
	}
	var found []placed
	for _, p := range problems[:min(len(problems), maxProblems)] {
		found = append(found, placed{f.line(append(slices.Clone(p.table.path), p.key)), p.text})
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

// line finds the shortest run of lines that defines path. The parser keeps no
// positions for keys, and this way it stays the only judge of the syntax.
func (f *File) line(path []any) int {
	for len(path) > 0 && !defines(f.tables[0].values, path) {
		path = path[:len(path)-1]
	}
	lines := strings.SplitAfter(f.source, "\n")
	return 1 + sort.Search(len(lines), func(n int) bool {
		for ; n < len(lines); n++ { // A cut inside a value does not parse: read on to its end.
			var values map[string]any
			if _, err := toml.Decode(strings.Join(lines[:n+1], ""), &values); err == nil {
				return defines(values, path)
			}
		}
		return true
	})
}

func defines(value any, path []any) bool {
	if len(path) == 0 {
		return true
	}
	if key, ok := path[0].(string); ok {
		table, _ := value.(map[string]any)
		inner, ok := table[key]
		return ok && defines(inner, path[1:])
	}
	list, _ := tables(value)
	i, _ := path[0].(int)
	return i < len(list) && defines(list[i], path[1:])
}

// Nearest returns the choice that is fewest edits from word, ignoring case.
func Nearest(word string, choices []string) string {
	word = strings.ToLower(word[:min(len(word), 100)])
	best, least := "", 1<<30
	for _, choice := range choices {
		if d := distance(word, strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	return best
}

func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
