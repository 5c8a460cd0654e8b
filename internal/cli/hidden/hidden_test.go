package hidden

import (
	"bufio"
	"strings"
	"testing"
)

func TestALineArrivesWholeOrIsRefused(t *testing.T) {
	long := strings.Repeat("x", 5000)
	for keys, want := range map[string]string{
		long + "\r": long, "a\tb\xff\r\n": "a\tb\xff", "no\x15aé\x7fb\r": "ab", "\x7f\x1b[200~a\x1b[201~\r": "a",
		"BEGIN\rmore\r": "", "a\x03": "", "a": "",
	} {
		got, err := read(bufio.NewReader(strings.NewReader(keys)))
		if got != want || (err != nil) != (want == "") {
			t.Errorf("%.20q gives %.20q, %v", keys, got, err)
		}
	}
}
