package display

import (
	"flag"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestLineShowsWhatCouldHideOrMoveText(t *testing.T) {
	for in, want := range map[string]string{
		"a\nb\tc\r":        `a\nb\tc\r`,
		"\x1b[2J\x7f\x00":  `\x1b[2J\x7f\x00`,
		"\u009b2J\u0085":   `\u009b2J\u0085`,
		"pay \u202e00.1":   `pay \u202e00.1`,
		"a\u200b\ufeffb":   `a\u200b\ufeffb`,
		"a\u2028b\u00a0":   `a\u2028b\u00a0`,
		"a\ufe0f\u3164":    `a\ufe0f\u3164`,
		"tag\U000e0041":    `tag\U000e0041`,
		"not \xff\x9b utf": `not \ufffd\ufffd utf`,
	} {
		if got := Line(in); got != want {
			t.Errorf("Line(%+q) = %+q, want %+q", in, got, want)
		}
	}
}

func TestOrdinaryTextIsUnchanged(t *testing.T) {
	for _, s := range []string{"", `it's "12.50" <b> C:\dir`, "Grüße, 返金 €5 🙂", "שלום"} {
		if Line(s) != s || Block(s) != s {
			t.Errorf("%q became %q and %q", s, Line(s), Block(s))
		}
	}
}

func TestBlockKeepsOnlyLineFeedsAndTabs(t *testing.T) {
	if got, want := Block("a\n\tb\r\n\v\x1b"), "a\n\tb\\r\n\\v\\x1b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNoControlOrFormatCharacterSurvives(t *testing.T) {
	for r := range rune(unicode.MaxRune + 1) {
		if !unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) {
			continue
		}
		if got := Line(string(r)); strings.ContainsFunc(got, func(c rune) bool { return c < ' ' || c > '~' }) || len(got) < 2 {
			t.Errorf("%U became %+q", r, got)
		}
	}
}

func TestCutSaysThatItCut(t *testing.T) {
	if got := Cut("abcde", 5); got != "abcde" {
		t.Errorf("text that fits became %q", got)
	}
	if got, want := Cut("abcdefg", 5), "abcde... [cut: 2 more bytes]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCutNeverSplitsACharacter(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.StringN(1, 40, -1).Draw(t, "s")
		n := rapid.IntRange(0, len(s)-1).Draw(t, "n")
		kept, _, marked := strings.Cut(Cut(s, n), "... [cut: ")
		if !marked || !utf8.ValidString(kept) || !strings.HasPrefix(s, kept) || len(kept) > n || len(kept) <= n-utf8.UTFMax {
			t.Fatalf("Cut(%q, %d) = %q", s, n, Cut(s, n))
		}
	})
}

func TestCountAgreesWithItsNumber(t *testing.T) {
	for n, want := range []string{"0 grants", "1 grant", "2 grants"} {
		if got := Count(n, "grant"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
