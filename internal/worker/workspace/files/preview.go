package files

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"countersign/internal/request"

	"github.com/aymanbagabas/go-udiff"
)

const (
	// maxQuoted is the most content that a preview shows when it is not text.
	maxQuoted = 256 << 10
	// maxCompared is the most lines, before and after together, that the library is given. It needs some hundred bytes for each.
	maxCompared = 200_000
)

func isText(content []byte) bool { return utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 }

func describe(label string, s snapshot) request.Field {
	value := fmt.Sprintf("%d bytes, SHA-256 %s", s.size, s.state)
	switch {
	case s.state == absent:
		value = "no such file"
	case s.state == folder:
		value = "an empty folder"
	case strings.HasPrefix(s.state, "link"):
		value = "a " + s.state + ", and not what it leads to"
	case s.access.mode&0o111 != 0:
		value += ", EXECUTABLE"
	}
	return request.Field{Label: label, Value: value}
}

// difference returns the whole unified diff. The library searches only so far
// for the shortest, and past that gives a longer one, which bounds its time.
func difference(old, next []byte) request.Field {
	field, before, after := request.Field{Label: "Diff"}, string(old), string(next)
	if before == after {
		field.Value = "the content is the same"
		return field
	}
	// One odd byte must not be enough to hide a script from its approver.
	if !isText(old) || !isText(next) {
		if len(old)+len(next) > maxQuoted {
			field.Value = "NOT SHOWN: the content is not text, and has more than 256 KiB"
			return field
		}
		field.Label, before, after = "Diff, quoted", quoted(before), quoted(after)
	}
	// guard "files: the largest diff is bounded"
	if strings.Count(before, "\n")+strings.Count(after, "\n") > maxCompared {
		field.Value = oneHunk(before, after)
		return field
	}
	edits := udiff.Lines(before, after)
	if got, err := udiff.Apply(before, edits); err != nil || got != after { // A person decides by it, so it is checked.
		edits = []udiff.Edit{{End: len(before), New: after}}
	}
	field.Value, _ = udiff.ToUnified("before", "after", before, edits, udiff.DefaultContextLines) // The edits apply.
	return field
}

// oneHunk is a unified diff that replaces all from the first line that differs to the last.
// It makes one pass, and needs no memory beside its result.
func oneHunk(before, after string) string {
	start := 0
	for start < min(len(before), len(after)) && before[start] == after[start] {
		start++
	}
	start = strings.LastIndexByte(before[:start], '\n') + 1
	skipped := strings.Count(before[:start], "\n")
	before, after = before[start:], after[start:]

	same := 0
	for same < min(len(before), len(after)) && before[len(before)-1-same] == after[len(after)-1-same] {
		same++
	}
	_, tail, _ := strings.Cut(before[len(before)-same:], "\n") // Whole lines only.
	before, after = strings.TrimSuffix(before, tail), strings.TrimSuffix(after, tail)

	removed, added := countLines(before), countLines(after)
	var b strings.Builder
	b.Grow(len(before) + removed + len(after) + added + 200)
	fmt.Fprintf(&b, "--- before\n+++ after\n@@ -%d,%d +%d,%d @@\n", skipped+min(removed, 1), removed, skipped+min(added, 1), added)
	markLines(&b, '-', before)
	markLines(&b, '+', after)
	return b.String()
}

func countLines(text string) (n int) {
	for range strings.Lines(text) {
		n++
	}
	return n
}

func markLines(b *strings.Builder, mark byte, text string) {
	for line := range strings.Lines(text) {
		b.WriteByte(mark)
		b.WriteString(line)
		if !strings.HasSuffix(line, "\n") {
			b.WriteString("\n\\ No newline at end of file\n")
		}
	}
}

func quoted(content string) string {
	var b strings.Builder
	for line := range strings.Lines(content) {
		b.WriteString(strconv.Quote(line) + "\n")
	}
	return b.String()
}
