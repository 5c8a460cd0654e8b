package message

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"mime/quotedprintable"
	"net/mail"
	"strings"
	"time"
	"unicode/utf8"
)

// wordBytes of text make an encoded word that fits a header's first line.
const wordBytes = 39

// compose writes an email in ASCII. The addresses and the id must be checked
// already; subject and body may hold anything.
func compose(from *mail.Address, to []string, id, subject, body string) []byte {
	var b bytes.Buffer
	for _, header := range [][2]string{
		{"From", from.String()},
		{"To", strings.Join(to, ",\r\n ")},
		{"Subject", encodeSubject(subject)},
		{"Date", time.Now().UTC().Format(time.RFC1123Z)},
		{"Message-ID", id},
		{"MIME-Version", "1.0"},
		{"Content-Type", "text/plain; charset=utf-8"},
		{"Content-Transfer-Encoding", "quoted-printable"},
	} {
		fmt.Fprintf(&b, "%s: %s\r\n", header[0], header[1])
	}
	b.WriteString("\r\n")
	w := quotedprintable.NewWriter(&b)
	_, _ = w.Write([]byte(body)) // A bytes.Buffer takes every write.
	_ = w.Close()
	return b.Bytes()
}

// encodeSubject differs from mime.WordEncoder in two ways. It folds, and it encodes
// ASCII that looks like an encoded word, which a reader would otherwise decode
// into text that the approver never saw.
func encodeSubject(s string) string {
	if !strings.Contains(s, "=?") && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var words []string
	for s != "" {
		n := min(len(s), wordBytes)
		for n > 1 && n < len(s) && !utf8.RuneStart(s[n]) {
			n--
		}
		words = append(words, "=?utf-8?b?"+base64.StdEncoding.EncodeToString([]byte(s[:n]))+"?=")
		s = s[n:]
	}
	return strings.Join(words, "\r\n ")
}
