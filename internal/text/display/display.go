// Package display formats untrusted text so that it cannot control a terminal or mislead the person who reads it.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line returns s on one line, with each character that could move the cursor,
// reorder text or hide in it written as an escape such as \u202e.
func Line(s string) string { return escape(s, "") }

// Block is Line, but keeps line feeds and tabs.
func Block(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var b strings.Builder
	for _, r := range s {
		if strings.ContainsRune(keep, r) || visible(r) {
			b.WriteRune(r)
			continue
		}
		quoted := strconv.QuoteRuneToASCII(r)
		b.WriteString(quoted[1 : len(quoted)-1])
	}
	return b.String()
}

func visible(r rune) bool {
	if r < utf8.RuneSelf {
		return r >= ' ' && r != 0x7f
	}
	return unicode.IsPrint(r) && r != utf8.RuneError &&
		!unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// Cut shortens s to at most n bytes and a mark that says so.
func Cut(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return strings.ToValidUTF8(s[:n], "") + "... [cut: " + strconv.Itoa(len(s)-n) + " more bytes]"
}

// JSON respells JSON in ASCII, so that it can neither drive a terminal nor be changed by saving it in another code page.
func JSON(text []byte) (out []byte) {
	for _, unit := range utf16.Encode([]rune(string(text))) {
		if unit < 0x7f {
			out = append(out, byte(unit))
		} else {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// Count returns a number with its noun, such as "1 grant" or "2 grants".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
