package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	"countersign/internal/text/strictjson"
)

// decodeRecord decodes a record, and reports whether it is well formed. Even if it is not, the
// version is set when it could be read.
//
// json.Unmarshal alone is too lenient: it ignores the case of keys and takes the last of two
// alike, so another JSON reader could see different values in the same signed bytes.
func decodeRecord(b []byte) (r Record, ok bool) {
	if err := json.Unmarshal(b, &r); err != nil {
		return r, false
	}
	// Nearly every record is exactly what Seal would write, which is much quicker to check than its keys.
	again, err := json.Marshal(&r)
	if err == nil && bytes.Equal(again, b) {
		return r, true
	}
	keys, ok := keysOf(b)
	return r, ok && startsInOrder(keys, r.Simulated) && !slices.ContainsFunc(keys, miscased)
}

// keysOf lists an object's keys in order. It refuses white space, a key that is repeated or has an escape in it, and a null value.
func keysOf(object []byte) (keys []string, ok bool) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, object); err != nil || compact.Len() != len(object) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
		return nil, false
	}
	err := strictjson.Members(decoder, strictjson.Exact, func(key string) error {
		keys = append(keys, key)
		if !bytes.HasSuffix(object[:decoder.InputOffset()], []byte(`"`+key+`"`)) {
			return errors.New("a key is escaped")
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if string(value) == "null" {
			return errors.New("a value is null")
		}
		return nil
	})
	return keys, err == nil
}

// startsInOrder reports whether a record starts with the keys that every record has.
func startsInOrder(keys []string, simulated bool) bool {
	want := []string{"v", "seq", "prev", "time", "broker", "key", "type"}
	if simulated {
		want = slices.Insert(want, len(want)-1, "simulated")
	}
	return len(keys) >= len(want) && slices.Equal(keys[:len(want)], want)
}

// miscased reports whether a key differs from one of Record's only in case.
// Wholly unknown keys are allowed, since a later release may add fields.
func miscased(key string) bool {
	return slices.ContainsFunc(recordKeys(), func(known string) bool { return key != known && strings.EqualFold(key, known) })
}

var recordKeys = sync.OnceValue(func() (keys []string) {
	for field := range reflect.TypeFor[Record]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		keys = append(keys, key)
	}
	return keys
})
