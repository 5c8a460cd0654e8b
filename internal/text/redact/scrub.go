// Package redact takes known values out of text, in the encodings that programs
// commonly give them. It guards against accidents and echoes: a program that
// holds a value and wants to leak it can always find another encoding.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Shortest is the length below which a value is too likely to occur by chance to be replaced inside other text.
const Shortest = 4

// Scrubber replaces values. Its zero value replaces nothing.
type Scrubber struct{ forms []form }

type form struct{ text, with string }

// Add makes value, plain or in base64, hex, JSON or URL encoding, be replaced with a text.
func (s *Scrubber) Add(value, with string) {
	if len(value) < Shortest {
		return
	}
	quoted, _ := json.Marshal(value) // Strings always encode.
	raw := hex.EncodeToString([]byte(value))
	texts := []string{value, strings.ToLower(value), strings.ToUpper(value), string(quoted[1 : len(quoted)-1]), strings.ReplaceAll(value, "/", `\/`), raw, strings.ToUpper(raw)}
	allEscaped := hexPairs.ReplaceAllString(strings.ToUpper(raw), "%$0")
	for _, escaped := range []string{url.QueryEscape(value), url.PathEscape(value), strings.ReplaceAll(url.QueryEscape(value), "+", "%20"), allEscaped} {
		texts = append(texts, escaped, strings.ReplaceAll(escaped, "%2F", "/"), escapes.ReplaceAllStringFunc(escaped, strings.ToLower))
	}
	// Inside a longer base64 text the value may start at any of three offsets, and shares its outer characters with its neighbours.
	for offset := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString(append(make([]byte, offset), value...))
			inner := encoded[(offset*8+5)/6 : (offset+len(value))*8/6]
			texts = append(texts, inner, url.QueryEscape(inner))
		}
	}
	slices.Sort(texts)
	for _, text := range slices.Compact(texts) {
		text = withoutLineBreaks(text)
		if len(text) >= Shortest {
			s.forms = append(s.forms, form{text, with})
		}
	}
}

// Keep protects a text, such as a replacement, in which a short value could occur by chance.
func (s *Scrubber) Keep(text string) {
	if text != "" {
		s.forms = append(s.forms, form{text, text})
	}
}

var (
	hexPairs          = regexp.MustCompile(`..`)
	escapes           = regexp.MustCompile(`%[0-9A-F]{2}`)
	withoutLineBreaks = strings.NewReplacer("\n", "", "\r", "").Replace
)

// String returns text without the values, even where line breaks split one.
func (s *Scrubber) String(text string) string {
	if len(s.forms) == 0 {
		return text
	}
	type match struct {
		from, to int
		with     string
	}
	var matches []match
	flat := withoutLineBreaks(text)
	for _, f := range s.forms {
		for at := 0; ; at += len(f.text) {
			i := strings.Index(flat[at:], f.text)
			if i < 0 {
				break
			}
			at += i
			matches = append(matches, match{at, at + len(f.text), f.with})
		}
	}
	if matches == nil {
		return text
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.from-b.from, b.to-a.to) })
	var out strings.Builder
	// Both are offsets in flat: of the current byte, and of the end of the matches so far.
	at, hiddenUntil := 0, 0
	for _, c := range []byte(text) {
		inFlat := c != '\n' && c != '\r'
		for inFlat && len(matches) > 0 && matches[0].from == at {
			if at >= hiddenUntil { // Overlapping matches share one replacement.
				out.WriteString(matches[0].with)
			}
			hiddenUntil = max(hiddenUntil, matches[0].to)
			matches = matches[1:]
		}
		if at >= hiddenUntil {
			out.WriteByte(c)
		}
		if inFlat {
			at++
		}
	}
	return out.String()
}

// Margin is a length that no form of any value exceeds, or 0 if there is none. It is rounded up, so it tells little of a value.
func (s *Scrubber) Margin() (n int) {
	for _, f := range s.forms {
		n = max(n, (len(f.text)/256+1)*256)
	}
	return n
}

// Cut is String for text that was cut short, and so could end in part of a value. It drops Margin
// bytes whatever that end holds: dropping only a match would confirm guesses, a letter at a time.
func (s *Scrubber) Cut(text string) string {
	text = s.String(text)
	for drop := s.Margin(); drop > 0 && text != ""; drop-- {
		text = strings.TrimRight(text, "\r\n")
		text = text[:max(len(text)-1, 0)]
	}
	return text
}

// CutBefore is Cut for text whose start was dropped.
func (s *Scrubber) CutBefore(text string) string {
	text = s.String(text)
	for drop := s.Margin(); drop > 0 && text != ""; drop-- {
		text = strings.TrimLeft(text, "\r\n")
		text = text[min(1, len(text)):]
	}
	return text
}
