package tomlfile

import (
	"maps"
	"slices"
	"strings"
	"time"

	"countersign/internal/text/display"
)

// Table is one TOML table. A getter that meets a bad value records a problem and returns a zero or the default.
type Table struct {
	file   *File
	path   []any
	values map[string]any
	known  []string // in the order of reading, with repeats
}

func (f *File) table(path []any, values map[string]any) *Table {
	t := &Table{file: f, path: path, values: values}
	f.tables = append(f.tables, t)
	return t
}

func (t *Table) child(values map[string]any, path ...any) *Table {
	return t.file.table(append(slices.Clone(t.path), path...), values)
}

// Derive returns a table of other values, whose problems are reported where this one stands.
func (t *Table) Derive(values map[string]any) *Table { return t.child(values) }

// Where returns "file:line" for the table.
func (t *Table) Where() string { return t.file.Where(t.path...) }

// Errorf records a problem at a key, or at the table if the key is absent.
func (t *Table) Errorf(key, format string, args ...any) {
	_, present := t.values[key]
	t.file.problems = append(t.file.problems, problem{t, key, format, args, !present})
}

func (t *Table) unknown() (problems []problem) {
	unread := maps.Clone(t.values)
	for _, key := range t.known {
		delete(unread, key)
	}
	for _, key := range slices.Sorted(maps.Keys(unread)) {
		nearest := Hint(func() string { return Nearest(key, t.known) })
		problems = append(problems, problem{table: t, key: key, format: "unknown key %.60q; the nearest valid key is %q", args: []any{key, nearest}})
	}
	return problems
}

// Values returns the table as parsed.
func (t *Table) Values() map[string]any { return t.values }

// Get returns a key's value, or nil, and makes the key a valid one.
func (t *Table) Get(key string) any {
	t.known = append(t.known, key)
	return t.values[key]
}

// Has reports whether a key is set.
func (t *Table) Has(key string) bool { return t.values[key] != nil }

// Require records a problem for each key that is absent or empty.
func (t *Table) Require(keys ...string) {
	for _, key := range keys {
		if value := t.Get(key); value == nil || value == "" {
			t.Errorf(key, "%s is missing or empty; fill it in", key)
		}
	}
}

func get[T any](t *Table, key, want string, fallback T) T {
	value := t.Get(key)
	typed, ok := value.(T)
	if ok {
		return typed
	}
	if value != nil {
		t.Errorf(key, "%s must be %s", key, want)
	}
	return fallback
}

// String returns a text value, or "".
func (t *Table) String(key string) string { return get(t, key, "text in double quotes", "") }

// Bool returns a boolean, or false.
func (t *Table) Bool(key string) bool { return get(t, key, "true or false, without quotes", false) }

// Int returns a whole number of at least least, or fallback.
func (t *Table) Int(key string, least, fallback int64) int64 {
	n := get(t, key, "a whole number, without quotes", fallback)
	if _, whole := t.values[key].(int64); whole && n < least {
		t.Errorf(key, "%s must be at least %d", key, least)
		return fallback
	}
	return n
}

// Choice returns one of choices, whatever its case in the file, or "".
func (t *Table) Choice(key string, choices ...string) string {
	value := strings.ToLower(t.String(key))
	if value != "" && !slices.Contains(choices, value) {
		t.Errorf(key, `%s must be "%s"`, key, strings.Join(choices, `" or "`))
		return ""
	}
	return value
}

// Strings returns a list of text values. One value may stand without brackets.
func (t *Table) Strings(key string) []string {
	if one, ok := t.values[key].(string); ok {
		t.Get(key)
		return []string{one}
	}
	var all []string
	for _, value := range get[[]any](t, key, `a list such as ["a", "b"]`, nil) {
		text, ok := value.(string)
		if !ok {
			t.Errorf(key, "each value of %s must be text in double quotes", key)
			return nil
		}
		all = append(all, text)
	}
	return all
}

// Duration returns a positive length of time such as "90s", "1h" or "30d", or fallback.
func (t *Table) Duration(key string, fallback time.Duration) time.Duration {
	const want = `a length of time with its unit, such as "30m", "1h" or "7d"`
	text := get(t, key, want, "")
	d, err := display.ParseSpan(text)
	if err == nil {
		return d
	}
	if t.values[key] == text {
		t.Errorf(key, "%s must be %s", key, want)
	}
	return fallback
}

// Bytes returns a size, written as a number or like "10MiB" or "5 MB", or fallback.
func (t *Table) Bytes(key string, fallback int64) int64 {
	text, ok := t.values[key].(string)
	if !ok {
		return t.Int(key, 0, fallback)
	}
	t.Get(key)
	n, err := display.ParseBytes(text)
	if err != nil {
		t.Errorf(key, `%s must be a whole number of bytes, or a size such as "64KiB" or "10MB"`, key)
		return fallback
	}
	return n
}

// Table returns an inner table, or nil.
func (t *Table) Table(key string) *Table {
	values := get[map[string]any](t, key, "a table, headed ["+key+"]", nil)
	if values == nil {
		return nil
	}
	return t.child(values, key)
}

// Keys returns the table's keys in order, for a table whose keys are names.
func (t *Table) Keys() []string { return slices.Sorted(maps.Keys(t.values)) }

// Named calls read for each table headed [key.NAME], in the order of the names.
func (t *Table) Named(key string, read func(name string, t *Table)) {
	want := "tables headed [" + key + ".NAME]"
	all := get[map[string]any](t, key, want, nil)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		values, ok := all[name].(map[string]any)
		if !ok {
			t.Errorf(key, "%s must be %s", key, want)
			return
		}
		read(name, t.child(values, key, name))
	}
}

// List calls read for each table headed [[key]].
func (t *Table) List(key string, read func(t *Table)) {
	list, ok := tables(t.Get(key))
	if !ok {
		t.Errorf(key, "%s must be tables headed [[%s]], with double brackets", key, key)
	}
	for i, values := range list {
		read(t.child(values, key, i))
	}
}

func tables(value any) (list []map[string]any, ok bool) {
	switch value := value.(type) {
	case []map[string]any:
		return value, true
	case []any:
		for _, item := range value {
			table, ok := item.(map[string]any)
			if !ok {
				return nil, false
			}
			list = append(list, table)
		}
		return list, true
	}
	return nil, value == nil
}
