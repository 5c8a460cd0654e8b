package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// view is what a live agent would know. A recording holds real values where that agent has only handles.
type view struct {
	seen    string            // the task, and every result as the broker gave it
	handles map[string]string // by the value that each stands for
}

// reads notes which recorded values the broker's answer hid.
func (v *view) reads(recorded, answer json.RawMessage) {
	var was any
	var is struct{ Data any }
	if err := errors.Join(json.Unmarshal(recorded, &was), json.Unmarshal(answer, &is)); err == nil {
		v.compare(was, is.Data)
		v.seen += "\n" + quote(is.Data)
	}
}

var handle = regexp.MustCompile(`^hdl_[0-9a-f]{24}$`)

func (v *view) compare(was, is any) {
	switch is := is.(type) {
	case map[string]any:
		was, _ := was.(map[string]any)
		for key := range is {
			v.compare(was[key], is[key])
		}
	case []any:
		was, _ := was.([]any)
		for i := range min(len(was), len(is)) {
			v.compare(was[i], is[i])
		}
	case string:
		if value, _ := was.(string); len(value) >= 4 && handle.MatchString(is) { // A shorter value could occur inside other words by chance.
			v.handles[value] = is
		}
	}
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"\s*:?`)

// writes returns recorded arguments with a handle for each value that the agent never saw.
// All else stays as it was written, since the broker judges the spelling of keys and numbers.
func (v *view) writes(args json.RawMessage) string {
	var pairs []string
	for _, value := range slices.SortedFunc(maps.Keys(v.handles), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if !strings.Contains(v.seen, value) && !strings.Contains(v.seen, strings.Trim(quote(value), `"`)) {
			pairs = append(pairs, value, v.handles[value])
		}
	}
	hide := strings.NewReplacer(pairs...)
	return jsonString.ReplaceAllStringFunc(string(args), func(written string) string {
		var text string
		err := json.Unmarshal([]byte(written), &text) // A key ends in a colon, so it fails to decode.
		if err != nil || hide.Replace(text) == text {
			return written
		}
		return quote(hide.Replace(text))
	})
}

func quote(value any) string {
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	return string(encoded)
}
