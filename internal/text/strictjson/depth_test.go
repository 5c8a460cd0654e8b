package strictjson

import (
	"strings"
	"testing"
)

func TestPruneCutsOnlyWhatIsNestedTooDeeply(t *testing.T) {
	lists := func(n int, inner string) string { return strings.Repeat("[", n) + inner + strings.Repeat("]", n) }
	brackets := `["` + strings.Repeat("[", 600) + `\"` + strings.Repeat("{", 600) + `\\"]`
	for text, want := range map[string]string{
		lists(MaxDepth, "1"):              lists(MaxDepth, "1"),
		brackets:                          brackets,
		lists(MaxDepth, `{"a":"]"},2,[]`): lists(MaxDepth, "null,2,null"),
		`{"result":` + lists(50_000, `"\\"`) + `,"id":3}`: `{"result":` + lists(MaxDepth-1, "null") + `,"id":3}`,
		strings.Repeat("[", 9999):                         strings.Repeat("[", MaxDepth) + "null",
	} {
		got, tooDeep := Prune([]byte(text), MaxDepth)
		if string(got) != want || tooDeep != (text != want) {
			t.Errorf("%.20s, of %d bytes, gives %d bytes and %v", text, len(text), len(got), tooDeep)
		}
	}
}
