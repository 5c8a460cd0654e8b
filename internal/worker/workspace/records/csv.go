package records

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// maxTitleRows bounds the search for the header.
const maxTitleRows = 100

var sepLine = regexp.MustCompile(`^(?i)"?sep=([^"\r\n\x{FFFD}])"?\r?\n`)

// header is the row that names the columns.
type header struct {
	names []string // up to the last column that has a name
	comma rune
	line  int
	rest  *csv.Reader // the rows below it
}

func newReader(text []byte, comma rune) *csv.Reader {
	// Quotes stay strict: a lenient reader lets one open quote swallow the records below it.
	r := csv.NewReader(bytes.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.ReuseRecord = comma, -1, true
	r.TrimLeadingSpace = trimsSpace(comma)
	return r
}

// trimsSpace is false for a separator that is a space itself, since that would skip empty cells.
func trimsSpace(comma rune) bool { return comma != '\t' && comma != ' ' }

// findHeader returns the first row that holds the key, split at the separator that gives it the most columns.
func findHeader(text []byte, key string) (best header) {
	commas := ",;\t|"
	if m := sepLine.FindSubmatch(text[:min(len(text), 16)]); m != nil {
		commas = string(m[1])
	}
	for _, comma := range commas {
		r := newReader(text, comma)
		for range maxTitleRows {
			row, err := r.Read()
			if err != nil || !slices.ContainsFunc(row, func(cell string) bool { return fieldName(cell) == key }) {
				continue
			}
			h := header{comma: comma, rest: r}
			h.line, _ = r.FieldPos(0)
			for _, cell := range trimRow(row) {
				h.names = append(h.names, fieldName(cell))
			}
			if best.rest == nil || h.line < best.line || h.line == best.line && len(h.names) > len(best.names) {
				best = h
			}
			break
		}
	}
	return best
}

// trimRow drops the spaces round each cell, and the empty cells at the end.
func trimRow(row []string) []string {
	width := 0
	for i := range row {
		row[i] = strings.TrimSpace(row[i])
		if row[i] != "" {
			width = i + 1
		}
	}
	return row[:width]
}

func (x *index) readCSV(key string) error {
	h := findHeader(x.text, key)
	if h.rest == nil {
		return fmt.Errorf("%s: none of the first %d rows has a column named %q; set key to a name in the header, "+
			"and separate cells with commas, semicolons, tabs or | (the name of a JSON Lines file ends in .jsonl)", x.path, maxTitleRows, key)
	}
	for i, name := range h.names {
		if x.fields[name] {
			return x.errorf(h.line, "columns %d and %d have the same name; rename one", slices.Index(h.names, name)+1, i+1)
		}
		if name != "" {
			x.fields[name] = true
		}
	}
	x.decode = h.decode
	return x.readRows(h, slices.Index(h.names, key))
}

// readRows indexes the rows below a header, by the key in a column.
func (x *index) readRows(h header, column int) error {
	// A reader starts again after a faulty row, so its offsets and lines count from there.
	r, offset, above := h.rest, 0, 0
	for {
		start := offset + int(r.InputOffset())
		row, err := r.Read()
		syntax, broken := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, csv.ErrBareQuote) && rowLength(x.text[start:], h.comma) > 0:
			line, end := above+syntax.StartLine, start+rowLength(x.text[start:], h.comma)
			x.fault(keyOf(x.text[start:end], h.comma, column), line, "a quote is out of place; "+aboutQuotes)
			above = line - 1 + bytes.Count(bytes.TrimLeft(x.text[start:end], "\r\n"), []byte("\n"))
			r, offset = newReader(x.text[end:], h.comma), end
			continue
		case broken:
			return x.errorf(above+syntax.StartLine, "a quote is out of place or never closed; "+aboutQuotes)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		line, _ := r.FieldPos(0)
		line += above
		end := offset + int(r.InputOffset())
		cutShort := len(row) < len(h.names) && x.text[end-1] != '\n'
		row = trimRow(row)
		switch {
		case column >= len(row) || row[column] == "": // an empty row, or totals
		case end-start > maxRecord:
			x.fault(row[column], line, "the row is longer than the limit of 1 MiB; shorten it")
		case len(row) > len(h.names):
			// Its cells may have shifted, which would put a stranger's text in a trusted field.
			x.fault(row[column], line, "the row has %d cells and the header %d; quote any cell that holds %q, or name the column", len(row), len(h.names), h.comma)
		case cutShort:
			x.fault(row[column], line, "the file ends in the middle of this row; export it again")
		default:
			x.addRow(row[column], start, end, line)
		}
	}
}

const aboutQuotes = `put the whole cell in quotes, and write each " inside it as ""`

// rowLength returns the length of the first row, whose bare cells may hold quotes, or 0 if a quoted cell of it is broken.
// The row may go on for several lines: a later cell may be a stranger's text, whose lines must not pass for rows.
func rowLength(text []byte, comma rune) int {
	rest := bytes.TrimLeft(text, "\r\n")
	for {
		rest = bytes.TrimLeftFunc(rest, func(r rune) bool { return unicode.IsSpace(r) && r != '\n' && trimsSpace(comma) })
		quoted := bytes.HasPrefix(rest, []byte(`"`))
		for bytes.HasPrefix(rest, []byte(`"`)) { // A doubled quote is as one text after another.
			_, after, closed := bytes.Cut(rest[1:], []byte(`"`))
			if !closed {
				return 0
			}
			rest = after
		}
		end := bytes.IndexAny(rest, "\n"+string(comma))
		switch {
		case end < 0:
			return len(text)
		// guard "records: a stranger's lines do not pass for rows"
		case quoted && len(bytes.TrimSuffix(rest[:end], []byte("\r"))) > 0:
			return 0
		case rest[end] == '\n':
			return len(text) - len(rest) + end + 1
		}
		rest = rest[end+len(string(comma)):]
	}
}

// keyOf returns the key of such a row, or "".
func keyOf(text []byte, comma rune, column int) string {
	lenient := newReader(text, comma)
	lenient.LazyQuotes = true
	if row, _ := lenient.Read(); column < len(row) { // It takes any quote.
		return strings.TrimSpace(row[column])
	}
	return ""
}

func (h header) decode(text []byte) (map[string]any, error) {
	row, err := newReader(text, h.comma).Read()
	if err != nil {
		return nil, err
	}
	record := make(map[string]any, len(h.names))
	for i, name := range h.names {
		record[name] = ""
		if i < len(row) {
			record[name] = strings.TrimSpace(row[i])
		}
	}
	delete(record, "")
	return record, nil
}
