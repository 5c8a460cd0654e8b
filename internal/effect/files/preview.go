package files

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"countersign/internal/operator"
)

// maxQuoted is the most content that a preview shows when it is not text.
const maxQuoted = 256 << 10

func isText(content []byte) bool { return utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 }

func describe(label string, s snapshot) operator.Field {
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
	return operator.Field{Label: label, Value: value}
}

// difference returns the whole unified diff. The library searches only so far
// for the shortest, and past that gives a longer one, which bounds its time.
func difference(old, next []byte) operator.Field {
	field, before, after := operator.Field{Label: "Diff"}, string(old), string(next)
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
	edits := udiff.Lines(before, after)
	if got, err := udiff.Apply(before, edits); err != nil || got != after { // A person decides by it, so it is checked.
		edits = []udiff.Edit{{End: len(before), New: after}}
	}
	field.Value, _ = udiff.ToUnified("before", "after", before, edits, udiff.DefaultContextLines) // The edits apply.
	return field
}

func quoted(content string) string {
	var b strings.Builder
	for line := range strings.Lines(content) {
		b.WriteString(strconv.Quote(line) + "\n")
	}
	return b.String()
}
