package redact

import (
	"encoding/base64"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestStreamIsMaskedAlikeHoweverItIsCut(t *testing.T) {
	const value = "abab-secret-abab"
	masker := NewMasker(value)
	pieces := rapid.SampledFrom([]string{value, value[:9], value[4:], "ab", "\n", "x", base64.StdEncoding.EncodeToString([]byte("u:" + value))})
	for seed := range 2000 {
		text := strings.Join(rapid.SliceOfN(pieces, 1, 8).Example(seed), "")
		var out strings.Builder
		stream, rest := masker.Stream(&out), text
		for _, size := range append(rapid.SliceOf(rapid.IntRange(0, 12)).Example(seed), len(text)) {
			size = min(size, len(rest))
			_, _ = stream.Write([]byte(rest[:size]))
			rest = rest[size:]
		}
		_ = stream.End()
		if got := out.String(); got != masker.String(text) || len(got) != len(text) || strings.Contains(got, value) {
			t.Fatalf("%q became %q", text, got)
		}
	}
}

func TestStreamHoldsBackOnlyWhatCouldBeginAValue(t *testing.T) {
	for piece, want := range map[string]string{"data: 1\n\n": "data: 1\n\n", "key sk-01": "key ", "key sk-0123456789.": "key *************."} {
		var out strings.Builder
		if _, _ = NewMasker("sk-0123456789").Stream(&out).Write([]byte(piece)); out.String() != want {
			t.Errorf("of %q it passed on %q", piece, &out)
		}
	}
}

func TestAValueIsMaskedWhereverItLiesInALongText(t *testing.T) {
	for _, value := range []string{"sk-real-5d1c9e07", "a b\xffé"} {
		m := NewMasker(value)
		for _, filler := range []string{"x", " ", "some words "} {
			text := strings.Repeat(filler, 40_000/len(filler))
			for _, at := range []int{0, 1, 15, 16, 17, 16384 - len(value), 16383, 16384, 16385, 32768, len(text)} {
				if got := m.String(text[:at] + value + text[at:]); got != text[:at]+strings.Repeat("*", len(value))+text[at:] {
					t.Errorf("%q is not masked at %d among %q", value, at, filler)
				}
			}
		}
	}
}
