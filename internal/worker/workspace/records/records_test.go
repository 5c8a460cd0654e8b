package records

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

type record = map[string]any

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func file(t testing.TB, name, text string) Source {
	src := Source{Path: filepath.Join(t.TempDir(), name), Key: "id"}
	must(t, os.WriteFile(src.Path, []byte(text), 0o600))
	return src
}

func database(t testing.TB, setup, query string) Source {
	dir := t.TempDir()
	db, err := sql.Open("sqlite", filepath.Join(dir, "new"))
	must(t, err)
	_, err = db.Exec(setup)
	must(t, errors.Join(err, db.Close()))
	src := Source{Path: filepath.Join(dir, "odd ?#% name.db"), Query: query}
	must(t, os.Rename(filepath.Join(dir, "new"), src.Path))
	return src
}

func expect(t *testing.T, s *Store, src Source, key string, want record) {
	t.Helper()
	got, err := s.Lookup(t.Context(), src, key)
	if want == nil && !errors.Is(err, ErrNotFound) || want != nil && err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("key %q: got %#v, %v; want %#v", key, got, err, want)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got %v; want %q and no value", err, want)
	}
}

func TestCSVIsReadAsSpreadsheetsSaveIt(t *testing.T) {
	const clean = "name,id,note\nZoë,1,\nb,2,\"x, \"\"y\"\"\nz\"\n"
	with := func(sep string) string { return strings.ReplaceAll(strings.ReplaceAll(clean, ",", sep), "x"+sep, "x,") }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with("\t"))
	must(t, err)
	for name, text := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "UTF-16": utf16, "no last newline": strings.TrimSpace(clean),
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
		"semicolon": with(";"), "tab": with("\t"), "pipe": with("|"), "sep line": "sep=:\r\n" + with(":"),
		"titles": "The \"May\" orders\n,,\n\n" + clean, "empty rows": strings.Replace(clean, "\nb", "\n\n,,\n \nb", 1),
		"short row": strings.Replace(clean, "1,", "1", 1), "trailing cells": strings.Replace(clean, ",\n", ",,,\n", 1),
		"spaces": with(" , "), "header case": strings.Replace(clean, "name,id,note", "Name,ID,NOTE,,", 1), "totals": clean + "Total,,\n",
	} {
		t.Run(name, func(t *testing.T) {
			s, src := new(Store), file(t, "a.csv", text)
			expect(t, s, src, "1", record{"name": "Zoë", "id": "1", "note": ""})
			expect(t, s, src, "2", record{"name": "b", "id": "2", "note": "x, \"y\"\nz"})
			expect(t, s, src, "", nil)
			expect(t, s, src, "id", nil)
			if fields, err := s.Check(t.Context(), src); err != nil || !slices.Equal(fields, []string{"id", "name", "note"}) {
				t.Errorf("got %q, %v", fields, err)
			}
		})
	}
}

func TestJSONLinesKeepNumbersAndNesting(t *testing.T) {
	s, src := new(Store), file(t, "a.NDJSON", "\ufeff{\" ID\":9007199254740993,\"Card\":{\"No\":[1.10]}}\r\n\r\n{\"id\":\"b\",\"x\":null}")
	expect(t, s, src, "9007199254740993", record{"id": json.Number("9007199254740993"), "card": record{"No": []any{json.Number("1.10")}}})
	expect(t, s, src, "b", record{"id": "b", "x": nil})
	expect(t, s, src, "9007199254740992", nil)
	if fields, err := s.Check(t.Context(), src); err != nil || !slices.Equal(fields, []string{"card", "id", "x"}) {
		t.Errorf("got %q, %v", fields, err)
	}
}

func TestBrokenFileIsExplainedWithoutItsValues(t *testing.T) {
	nested := func(n int) string { return `{"id":1,"a":` + strings.Repeat("[", n) + strings.Repeat("]", n) + "}" }
	_, err := new(Store).Lookup(t.Context(), file(t, "a.jsonl", nested(maxNesting-1)), "1")
	must(t, err)
	for _, c := range [][3]string{
		{"a.csv", "id,a\n1,SECRET\xe9\n", "a.csv:2: this is not UTF-8"},
		{"a.csv", "i\x00d\x00", "a.csv:1: this is not UTF-8"},
		{"a.csv", "title\nid,a, A\n", "a.csv:2: columns 2 and 3"},
		{"a.csv", "id,a\n1,\"SECRET\n2,b\n", "a.csv:2: a quote"},
		{"a.csv", "id,a,b\n2,27\" screen,\"big\" box\n3,b,\"\n1,SECRET,c\nbye\"\n", "a.csv:2: a quote"},
		{"a.csv", "SECRET,a\n", `column named "id"`},
		{"a.csv", "", `column named "id"`},
		{"a.db", "SQLite format 3\x00", "give the source a query"},
		{"a.jsonl", "\n{\"id\":SECRET}", "a.jsonl:2: this is not one JSON object"},
		{"a.jsonl", `{"id":1}{"id":2}`, "not one JSON object"},
		{"a.jsonl", `[{"id":1}]`, "not one JSON object"},
		{"a.jsonl", `{"id":1,"a":1,"A":"SECRET"}`, "field 3 has the name"},
		{"a.jsonl", `{"id":["SECRET"]}`, "no text or number"},
		{"a.jsonl", nested(maxNesting), "nest deeper"},
		{"a.jsonl", nested(maxRecord), "1 MiB"},
	} {
		s, src := new(Store), file(t, c[0], c[1])
		_, err := s.Check(t.Context(), src)
		refused(t, err, c[2])
		_, err = s.Lookup(t.Context(), src, "1")
		refused(t, err, c[2])
	}
	_, err = new(Store).Check(t.Context(), Source{Path: t.TempDir(), Key: "id"})
	refused(t, err, "not a plain file")
}

func TestFaultyRecordSpoilsOnlyItsKey(t *testing.T) {
	for want, src := range map[string]Source{
		"a.csv:1003: unreadable record: more than 1000": file(t, "a.csv", "id\n"+strings.Repeat("SECRET\n", 1002)+"2\n"),
		"a.csv:5: unreadable record: the row has 2":     file(t, "a.csv", "id\n\na\"\n\nSECRET,x\n2\n"),
		"a.csv:2: unreadable record: a quote":           file(t, "a.csv", "id\nSECRET,27\" screen\n2\n"),
		"a.csv:2: unreadable record: the row has 2":     file(t, "a.csv", "id\nSECRET,x\n2\n"),
		"a.jsonl:3: unreadable record: line 1 has":      file(t, "a.jsonl", "{\"id\":\"SECRET\"}\n{\"id\":\"2\"}\n{\"id\":\"SECRET\"}"),
	} {
		s := new(Store)
		expect(t, s, src, "2", record{"id": "2"})
		_, err := s.Lookup(t.Context(), src, "SECRET")
		refused(t, err, want)
		fields, err := s.Check(t.Context(), src)
		if refused(t, err, want); !errors.Is(err, ErrRecord) || len(fields) != 1 {
			t.Errorf("got %q, %v", fields, err)
		}
	}
}

func TestFileThatEndsInsideARowDoesNotServeIt(t *testing.T) {
	s, src := new(Store), file(t, "a.csv", "id,total,email\n1,5\n2,12")
	must(t, os.Chtimes(src.Path, time.Time{}, time.Now().Add(-time.Hour)))
	expect(t, s, src, "1", record{"id": "1", "total": "5", "email": ""})
	_, err := s.Lookup(t.Context(), src, "2")
	refused(t, err, "a.csv:3: unreadable record: the file ends in the middle")
}

func TestKeysExportedAsDecimalsAreReported(t *testing.T) {
	_, err := new(Store).Check(t.Context(), file(t, "a.csv", "id\n1.0\n2.0\n"))
	refused(t, err, "every key ends in .0")
	_, err = new(Store).Check(t.Context(), file(t, "a.csv", "id\n1.0\n1.1\n"))
	must(t, err)
}

func TestFileIsReadAgainOnlyWhenItChanges(t *testing.T) {
	s, src, at := new(Store), file(t, "a.csv", ""), time.Unix(1e9, 0)
	write := func(path, value string) {
		must(t, errors.Join(os.WriteFile(path, []byte("id,v\n1,"+value), 0o600), os.Chtimes(path, at, at)))
	}
	holds := func(value string) {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { expect(t, s, src, "1", record{"id": "1", "v": value}) })
		}
		wg.Wait()
	}
	write(src.Path, "a")
	holds("a")
	write(src.Path, "b")
	holds("a")
	write(src.Path, "size")
	holds("size")
	at = at.Add(time.Second)
	write(src.Path, "time")
	holds("time")
	write(src.Path+".new", "file")
	must(t, os.Rename(src.Path+".new", src.Path))
	holds("file")
	must(t, os.Remove(src.Path))
	if _, err := s.Lookup(t.Context(), src, "1"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a removed file gave %v", err)
	}
}

const orders = `CREATE TABLE o (ID INTEGER, total REAL, card TEXT, note TEXT);
	INSERT INTO o VALUES (1, 12.5, '{"no":[4]}', '[urgent'), (2, 0, '', ''), (2, 0, 'SECRET', '')`

func TestQueryGetsTheKeyAsAValue(t *testing.T) {
	for _, query := range []string{"SELECT * FROM o WHERE id = ?;", "SELECT * FROM o WHERE id = :key -- one"} {
		s, src := new(Store), database(t, orders, query)
		expect(t, s, src, "1", record{"id": json.Number("1"), "total": json.Number("12.5"), "card": record{"no": []any{json.Number("4")}}, "note": "[urgent"})
		expect(t, s, src, "0 OR id = 1", nil)
		_, err := s.Lookup(t.Context(), src, "2")
		refused(t, err, "more than one row")
		if fields, err := s.Check(t.Context(), src); err != nil || !slices.Equal(fields, []string{"card", "id", "note", "total"}) {
			t.Errorf("got %q, %v", fields, err)
		}
	}
}

func TestUnfitQueryIsRefusedAndWritesNothing(t *testing.T) {
	src := database(t, orders, "")
	before, err := os.ReadFile(src.Path)
	must(t, err)
	for query, want := range map[string]string{
		"DELETE FROM o WHERE id = ? RETURNING id":          "one SELECT",
		"SELECT ?)) SELECT 1; DELETE FROM o; SELECT ((1":   "readonly",
		"SELECT * FROM o WHERE id = ? OR id = ?":           "one ?",
		"SELECT * FROM o WHERE id = 1":                     "does not use the key",
		"SELECT card, note AS Card FROM o WHERE id = :key": "columns 1 and 2",
	} {
		src.Query = query
		_, err := new(Store).Lookup(t.Context(), src, "1")
		refused(t, err, want)
	}
	if after, _ := os.ReadFile(src.Path); !slices.Equal(before, after) {
		t.Error("the database changed")
	}
}

func TestEndlessQueryIsStopped(t *testing.T) {
	src := database(t, orders, "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n) SELECT i FROM n WHERE i = CAST(? AS INT)")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := new(Store).Lookup(ctx, src, "1"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkLookup reports the time of a lookup among 100,000 records over that among 100.
func BenchmarkLookup(b *testing.B) {
	lines := func(n int, format string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	for kind, source := range map[string]func(int) Source{
		"csv":   func(n int) Source { return file(b, "a.csv", "id,note\n"+lines(n, "%d,hello\n")) },
		"jsonl": func(n int) Source { return file(b, "a.jsonl", lines(n, `{"id":%d,"note":"hello"}`+"\n")) },
		"sqlite": func(n int) Source {
			return database(b, "CREATE TABLE o (id INTEGER PRIMARY KEY); INSERT INTO o VALUES "+lines(n, "(%d),")+"(-1)", "SELECT * FROM o WHERE id = ?")
		},
	} {
		b.Run(kind, func(b *testing.B) {
			s, sizes := new(Store), []int{100, 100_000}
			sources, took := []Source{source(sizes[0]), source(sizes[1])}, [2]time.Duration{}
			for _, src := range sources {
				_, err := s.Check(b.Context(), src)
				must(b, err)
			}
			for n := 0; b.Loop(); n += 7919 {
				for i, src := range sources {
					start := time.Now()
					_, err := s.Lookup(b.Context(), src, fmt.Sprint(n%sizes[i]))
					took[i] += time.Since(start)
					must(b, err)
				}
			}
			b.ReportMetric(float64(took[1])/float64(took[0]), "large/small")
		})
	}
}
