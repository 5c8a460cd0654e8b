package tool

import (
	"encoding/json"
	"testing"

	"countersign/pkg/policy"
)

func TestBlocksOfJSONAreAList(t *testing.T) {
	for want, texts := range map[string][]string{
		`{"data":{"id":1}}`: {`{"id": 1}`}, `{"data":[{"id":1},{"id":2}]}`: {`{"id": 1}`, `{"id": 2}`}, `{"data":"[1]\nmore"}`: {"[1]", "more"},
	} {
		var blocks []any
		for _, text := range texts {
			blocks = append(blocks, map[string]any{"type": "text", "text": text})
		}
		if got, _ := json.Marshal(outcome(map[string]any{"content": blocks}, policy.Fields{}, 100).Result); string(got) != want {
			t.Errorf("%q gives %s", texts, got)
		}
	}
}

func TestDestinationIsOnePlaceOrRefused(t *testing.T) {
	for text, want := range map[string]string{
		"Buyer@Shop.example": "buyer@shop.example", "+15555550123": "+15555550123", "general": "general",
		"HTTPS://Shop.example:443/a?b": "https://shop.example", "www.shop.example/a": "www.shop.example",
		"a@x.example,b@shop.example": "", "b@shop.example a@x.example": "", "a%x.example@shop.example": "", "": "",
		"https://shop.example@x.example": "", `https://x.example\.shop.example`: "", "x.example/@shop.example": "", "a,b": "",
	} {
		if got, ok := destination(text); ok != (want != "") || ok && got != want {
			t.Errorf("%q gives %q, %v", text, got, ok)
		}
	}
}
