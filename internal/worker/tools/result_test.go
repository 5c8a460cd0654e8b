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

// A value this short is not scrubbed from text, so only leaving the text out hides it.
func TestTextIsLeftOutWhereAFieldIsSensitive(t *testing.T) {
	reply := object{"structuredContent": object{"pin": 123}, "content": []any{object{"type": "text", "text": "The pin is 123"}}}
	for _, sensitive := range []bool{false, true} {
		if got := resultOf(reply, sensitive, 100); got["data"] == nil || (got["content"] == nil) != sensitive {
			t.Errorf("sensitive %v: %v", sensitive, got)
		}
	}
}
