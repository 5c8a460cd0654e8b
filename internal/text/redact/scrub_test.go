package redact

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"testing"
)

const value = `Top "value"/9+x`

func hiding(values ...string) *Scrubber {
	s := &Scrubber{}
	for _, v := range values {
		s.Add(v, "#")
	}
	return s
}

func TestValueIsReplacedInEachEncoding(t *testing.T) {
	for _, form := range []string{
		value, strings.ToLower(value), strings.ToUpper(value), strings.Trim(strconv.Quote(value), `"`), url.QueryEscape(value), url.PathEscape(value),
		hex.EncodeToString([]byte(value)), base64.StdEncoding.EncodeToString([]byte(value)), value[:5] + "\r\n" + value[5:],
	} {
		if got := hiding(value).String("a\n" + form + "\nb"); got != "a\n#\nb" {
			t.Errorf("%q: got %q", form, got)
		}
	}
}

func TestOtherTextIsLeftAlone(t *testing.T) {
	s := hiding("abc", "4242", "abcdef", "defghi")
	s.Keep("id_4242")
	for text, want := range map[string]string{"abc \xff\r\n": "abc \xff\r\n", "id_4242 4242": "id_4242 #", "<abcdefghi>": "<#>", "": ""} {
		if got := s.String(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestValueIsReplacedAnywhereInBase64(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noise := func(n int) string {
		data := make([]byte, n)
		for i := range data {
			data[i] = byte(random.UintN(256))
		}
		return string(data)
	}
	for range 500 {
		hidden, before, after := noise(8+random.IntN(40)), noise(random.IntN(9)), noise(random.IntN(9))
		encoded := base64.RawStdEncoding.EncodeToString([]byte(before + hidden + after))
		// At most one character on each side is shared with the value.
		if got := hiding(hidden).String(encoded); len(got) > (len(before+after)*8)/6+4 {
			t.Fatalf("%q is left of %q", got, encoded)
		}
	}
}

func TestCutTextNeitherEndsInPartOfAValueNorConfirmsAGuess(t *testing.T) {
	for n := range len(value) {
		before := strings.Repeat(".", 1000-n)
		right, wrong := hiding(value).Cut(before+value[:n]), hiding(value).Cut(before+strings.Repeat("?", n))
		if right != wrong || right == "" || strings.Trim(right, ".") != "" {
			t.Errorf("a right guess gives %q, and a wrong one %q", right, wrong)
		}
	}
}

func TestEveryContainerIsWalked(t *testing.T) {
	tree, err := Tree(json.RawMessage(`{"k4242":[[{"a":"x4242"}],4242,9007199254740993,null,true]}`))
	got, _ := json.Marshal(hiding("4242").Value(tree))
	if err != nil || string(got) != `{"k#":[[{"a":"x#"}],"#",9007199254740993,null,true]}` {
		t.Errorf("got %s, %v", got, err)
	}
}
