package tomlfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// read takes a file of [[item]] tables, each with a name and perhaps a size and tags.
func read(source string) error {
	f, top, err := Parse("f", source)
	if err != nil {
		return err
	}
	top.List("item", func(t *Table) {
		t.Require("name")
		t.String("name")
		t.Int("size", 0, 0)
		t.Strings("tags")
	})
	return f.Err()
}

func TestErrorsNameTheirLine(t *testing.T) {
	const first = "[[item]]\nname = 'a'\nsize = 1\n"
	const misspelt = `: unknown key "sise"; the nearest valid key is "size"`
	for source, want := range map[string]string{
		first + first: "<nil>",
		"":            "<nil>",
		first + "[[item]]\nname = 'b'\nsise = 1\n" + first:                                "f:6" + misspelt,
		first + "[[item]]\nname = 'b'\nsize = -1":                                         "f:6: size must be at least 0",
		first + "\n[[item]]\nsize = 1\n":                                                  "f:5: name is missing or empty; fill it in",
		first + "SIZE = 2\n":                                                              `f:4: unknown key "SIZE"; the nearest valid key is "size"`,
		first + "tags = [\n 'a',\n 1,\n]\n":                                               "f:4: each value of tags must be text in double quotes",
		"[[item]]\nnamz = 'a'\n":                                                          `f:2: unknown key "namz"; the nearest valid key is "name"`,
		"[[item]]\nname = '''\nsise = [\n'''\n# sise = {\nsise = 1\n":                     "f:6" + misspelt,
		"[[item]]\nname = \"\\\"[#\"\nsise = \"\"\"\n\\\"\"\"\n\"\"\"\n":                  "f:3" + misspelt,
		"item = [\n{name='a'}, # ]\n{name='b', sise=1},\n{name='c'}\n]\n":                 "f:3" + misspelt,
		"item = [\n{name='a'},\n{\nname='b',\nsise=1\n},\n]\n":                            "f:5" + misspelt,
		"# one\n[item]\n":                                                                 "f:2: item must be tables headed [[item]], with double brackets",
		"[[item]]\nname = 1\nsise = 1\n":                                                  "f:2: name must be text in double quotes\nf:3" + misspelt,
		strings.Repeat("# [\n", 99) + first + "tags = '" + strings.Repeat("{.", 99) + "'": "<nil>",
	} {
		for _, source := range []string{source, "\ufeff" + strings.ReplaceAll(source, "\n", "\r\n")} {
			if got := fmt.Sprint(read(source)); got != want {
				t.Errorf("%q:\n got %s\nwant %s", source, got, want)
			}
		}
	}
}

func TestQuotedNumberIsOneError(t *testing.T) {
	f, top, err := Parse("f", "n = '1'")
	if err != nil {
		t.Fatal(err)
	}
	top.Int("n", 1, 0)
	if got := fmt.Sprint(f.Err()); got != "f:1: n must be a whole number, without quotes" {
		t.Error(got)
	}
}

func TestManyErrorsShowTheFirstFew(t *testing.T) {
	got := strings.Split(read(strings.Repeat("[[item]]\nnamz = 'a'\n", 25)).Error(), "\n")
	if len(got) != 11 || !strings.HasPrefix(got[0], "f:2: ") || got[10] != "f: and 15 more" {
		t.Errorf("got %q", got)
	}
}

func TestUnreadableFileIsExplainedWithoutItsValues(t *testing.T) {
	const token = "fadedbeefcafefadedbeefcafefacade"
	for source, want := range map[string]string{
		"\nkey = " + token:                      "f:2: this is not a valid key = value",
		"key = 0b" + token:                      "double quotes",
		"key = [" + token + "]":                 "f:1: expected value",
		"key = “" + token + "”":                 "straight quotes",
		"key =\u00a0'a'":                        "no-break",
		"a = 1\rb = 2\r":                        "CR alone",
		"key = 1,000":                           "a comma could mean",
		"key = 1\nkey = 2":                      "f:2: Key 'key' has already been defined",
		"\xff\xfek\x00=\x001\x00":               "UTF-16",
		"\na = " + strings.Repeat(`["]",`, 40):  "f:2: tables or lists nest deeper",
		strings.Repeat("a.", 100_000) + "a = 1": "nest deeper",
		"#" + strings.Repeat(" ", MaxSize):      "4 MiB",
	} {
		if got := fmt.Sprint(read(source)); !strings.Contains(got, want) || strings.Contains(got, token[:8]) {
			t.Errorf("%.50q: got %s, want %s", source, got, want)
		}
	}
}

func TestValuesAreReadOrRefused(t *testing.T) {
	span := func(t *Table) any { return t.Duration("k", 0) }
	size := func(t *Table) any { return t.Bytes("k", 0) }
	for _, c := range []struct {
		get  func(*Table) any
		good map[string]any
		bad  []string
	}{
		{span, map[string]any{`"90s"`: 90 * time.Second, `"7d"`: 168 * time.Hour}, []string{`60`, `"60"`, `""`, `"-1h"`, `"0s"`, `[]`}},
		{size, map[string]any{`5`: int64(5), `"64KiB"`: int64(64 << 10), `"5 mb"`: int64(5e6)}, []string{`-1`, `"1.5MB"`, `"MB"`, `"1,000"`}},
		{size, map[string]any{`"5000000000"`: int64(5e9), `"1TB"`: int64(1e12)}, []string{`"9000000TiB"`, `"9223372036854775808"`}},
		{func(t *Table) any { return t.Bool("k") }, map[string]any{`true`: true}, []string{`"true"`, `1`}},
		{func(t *Table) any { return t.Choice("k", "on") }, map[string]any{`"On"`: "on"}, []string{`"off"`, `true`}},
		{func(t *Table) any { return slices.Equal(t.Strings("k"), []string{"a"}) }, map[string]any{`"a"`: true, `["a"]`: true}, []string{`1`, `["a", 1]`}},
	} {
		try := func(value string) (any, error) {
			f, top, err := Parse("f", "k = "+value)
			if err != nil {
				t.Fatal(err)
			}
			got := c.get(top)
			return got, f.Err()
		}
		for value, want := range c.good {
			if got, err := try(value); got != want || err != nil {
				t.Errorf("%s: got %v, %v", value, got, err)
			}
		}
		for _, value := range c.bad {
			if got, err := try(value); err == nil {
				t.Errorf("%s was read as %v", value, got)
			}
		}
	}
}
