package tool

import (
	"encoding/json"
	"slices"
	"testing"
)

func FuzzArguments(f *testing.F) {
	f.Add(`{"to": ["a", {"b.c": null}], "n": 9007199254740993.0, "\u017f": {}}`)
	f.Fuzz(func(t *testing.T, text string) {
		judged, err := parse(text)
		if err != nil {
			return
		}
		sent, err := json.Marshal(judged)
		if err != nil {
			t.Fatal(err)
		}
		received, err := parse(string(sent))
		if err == nil && !slices.Equal(flatten(nil, "", received), flatten(nil, "", judged)) {
			t.Fatalf("the tool would get %s", sent)
		}
	})
}
