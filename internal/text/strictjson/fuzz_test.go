package strictjson

import (
	"bytes"
	"encoding/json"
	"testing"
)

func FuzzPrune(f *testing.F) {
	f.Add([]byte(`{"a": [[["]\"", {"b": []}]], 1]}`), uint8(2))
	f.Fuzz(func(t *testing.T, text []byte, depth uint8) {
		pruned, cut := Prune(text, int(depth)+1)
		if !json.Valid(text) {
			return
		}
		_, cutAgain := Prune(pruned, int(depth)+1)
		if !json.Valid(pruned) || cutAgain || !cut && !bytes.Equal(pruned, text) {
			t.Fatalf("it became %s", pruned)
		}
	})
}
