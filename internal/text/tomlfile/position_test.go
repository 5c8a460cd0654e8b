package tomlfile

import (
	"strings"
	"testing"
)

func TestWhereFindsEveryWayToWriteAKey(t *testing.T) {
	const source = `top = "[[list]] = {"
a.b."c=d" = 1 # x = 2
[named.one]
text = '''
[named.two]
key = 1'''
key = [[1], [2]]
[ named."two" ]
inline = { x.y = 1, z = [
  { n = 1 },
  { m = [ {k = 1} ],
    n = 2 },
], last = {} }
[[list]]
[[list.inner]]
[[list]]
key = 1
[list.table]
key = 2
[[list.inner]]
[[list.inner]]
key = 3
[named.three]
`
	for _, source := range []string{source, "\ufeff" + strings.ReplaceAll(source, "\n", "\r\n")} {
		f, _, err := Parse("f", source)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			want int
			path []any
		}{
			{1, nil},
			{1, []any{"absent"}},
			{2, []any{"a", "b", "c=d"}},
			{3, []any{"named"}},
			{7, []any{"named", "one", "key"}},
			{8, []any{"named", "two", "absent"}},
			{9, []any{"named", "two", "inline", "x", "y"}},
			{10, []any{"named", "two", "inline", "z", 0, "n"}},
			{11, []any{"named", "two", "inline", "z", 1}},
			{12, []any{"named", "two", "inline", "z", 1, "n"}},
			{13, []any{"named", "two", "inline", "last"}},
			{14, []any{"list", 0, "key"}},
			{14, []any{"list", 2}},
			{15, []any{"list", 0, "inner", 0}},
			{17, []any{"list", 1, "key"}},
			{19, []any{"list", 1, "table", "key"}},
			{22, []any{"list", 1, "inner", 1, "key"}},
			{23, []any{"named", "three"}},
		} {
			if got := f.line(c.path); got != c.want {
				t.Errorf("%v: got line %d, want %d", c.path, got, c.want)
			}
		}
	}
}
