package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"countersign/internal/text/strictjson"
)

var (
	// The decoder's own errors quote the text.
	errNotObject = errors.New("this is not one JSON object; write each record as {...} on a line of its own")
	errTooDeep   = fmt.Errorf("values nest deeper than the limit of %d; flatten them", maxNesting)
)

func (x *index) readJSONLines(key string) error {
	x.decode = decodeObject
	n, end := 0, 0
	for line := range bytes.Lines(x.text) {
		n++
		end += len(line)
		if len(line) > maxRecord {
			return x.errorf(n, "the line is longer than the limit of 1 MiB; shorten it")
		}
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		record, err := decodeObject(line)
		if err != nil {
			return x.errorf(n, "%w", err)
		}
		for name := range record {
			x.fields[name] = true
		}
		var id string
		switch value := record[key].(type) {
		case string:
			id = strings.TrimSpace(value)
		case json.Number:
			id = value.String()
		}
		if id == "" {
			return x.errorf(n, "the record has no text or number in %q; give it one, or set key to another field", key)
		}
		x.add(id, end-len(line), end, n)
	}
	return nil
}

// decodeObject reads field by field, since a map would hide a name that is there twice.
func decodeObject(line []byte) (map[string]any, error) {
	d := newDecoder(line)
	if first, _ := d.Token(); first != json.Delim('{') || !json.Valid(line) {
		return nil, errNotObject
	}
	record := map[string]any{}
	err := strictjson.Members(d, fieldName, func(key string) error {
		var value any
		if err := d.Decode(&value); err != nil {
			return errNotObject
		}
		if deeper(value, maxNesting-1) {
			return errTooDeep
		}
		record[fieldName(key)] = value
		return nil
	})
	if duplicate, ok := errors.AsType[*strictjson.DuplicateKeyError](err); ok {
		return nil, fmt.Errorf("field %d has the name of an earlier one, letter case aside; rename it", duplicate.Position)
	}
	if err != nil {
		return nil, err
	}
	return record, nil
}

func newDecoder(text []byte) *json.Decoder {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	return d
}

// deeper reports whether value has more than limit levels of objects and arrays.
func deeper(value any, limit int) bool {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if deeper(item, limit-1) {
				return true
			}
		}
	case map[string]any:
		for _, item := range value {
			if deeper(item, limit-1) {
				return true
			}
		}
	default:
		return false
	}
	return limit <= 0
}
