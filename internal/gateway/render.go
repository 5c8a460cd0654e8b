package gateway

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"countersign/internal/request/operator"
	"countersign/internal/text/display"
	"countersign/pkg/policy"
)

//go:embed templates static
var files embed.FS

// The templates escape for HTML. line and lines also show control and invisible characters as escapes, so that none can disguise a value.
var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"line":     func(v any) string { return display.Line(fmt.Sprint(v)) },
	"lines":    display.Block,
	"cut":      func(n int, s string) string { return display.Cut(display.Line(s), n) },
	"sentence": sentence,
	"diff":     diffLines,
	"long":     func(s string) bool { return len(s) > 80 || strings.Contains(s, "\n") },
	"asker":    func(subject string) string { return cmp.Or(subject, "an administrator") },
	"stamp":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"clock":    func(t time.Time) string { return t.UTC().Format("2 Jan 15:04 UTC") },
	"span":     display.FormatSpan,
	"minutes":  func(d time.Duration) int64 { return int64(d / time.Minute) },
	"join":     strings.Join,
	"state":    stateOf,
	"show":     show,
	"everyone": func() string { return operator.Everyone },
}).ParseFS(files, "templates/*.html"))

// render sends a page whole or not at all: half of a request must never be shown as all of it.
func render(w http.ResponseWriter, status int, name string, data any) {
	var page bytes.Buffer
	if err := templates.ExecuteTemplate(&page, name, data); err != nil {
		slog.Error("a page cannot be rendered", "page", name, "error", err)
		http.Error(w, "this page cannot be shown; use countersign-approve", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // The browser may have gone.
}

// sentence gives the broker's words a capital.
func sentence(s string) string {
	first, size := utf8.DecodeRuneInString(s)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + s[size:]
}

// diffLine is one line of a unified diff.
type diffLine struct{ Class, Text string }

// maxColoured is the most lines of a diff that get an element each. A longer one is shown whole, without colour.
const maxColoured = 5000

// diffLines returns nil unless a field is a diff to colour. The signs stay, so colour is never the only mark.
func diffLines(label, value string) (lines []diffLine) {
	if label != "Diff" || strings.Count(value, "\n") > maxColoured {
		return nil
	}
	classes := map[byte]string{'+': "added", '-': "removed", '@': "hunk"}
	for text := range strings.Lines(display.Block(value)) {
		lines = append(lines, diffLine{classes[text[0]], text})
	}
	return lines
}

// stateOf says where an approver stands.
func stateOf(a operator.Approver) string {
	methods := policy.Labels(a.Methods, ", ")
	state := map[string]string{
		"unasked": "not asked yet", "queued": "waits for a code", "sent": "has a code", "lapsed": "their code has lapsed",
		"blocked": "cannot be sent a code now", "undeliverable": "cannot be sent a code",
	}[a.State]
	if a.State == "approved" {
		return "approved by " + methods
	}
	return strings.TrimSuffix(cmp.Or(state, a.State)+" · "+methods, " · ")
}
