package tools

import (
	"encoding/json"
	"testing"
)

func TestBlocksOfJSONAreAList(t *testing.T) {
	for want, texts := range map[string][]string{
		`{"id":1}`: {`{"id": 1}`}, `[{"id":1},{"id":2}]`: {`{"id": 1}`, `{"id": 2}`}, `"[1]\nmore"`: {"[1]", "more"},
	} {
		var blocks []any
		for _, text := range texts {
			blocks = append(blocks, map[string]any{"type": "text", "text": text})
		}
		if got, _ := json.Marshal(resultOf(object{"content": blocks}, false, 100)["data"]); string(got) != want {
			t.Errorf("%q gives %s", texts, got)
		}
	}
}
