package release

import (
	"encoding/json"
	"fmt"
	"strings"
)

// describeOutput lists the path and JSON type of every field in a stream of JSON values.
// A status or a reason at the top level is a code that programs branch on, so its value is listed too.
func describeOutput(output string) (lines []string, err error) {
	for decoder := json.NewDecoder(strings.NewReader(output)); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		lines = append(lines, describeValue("$", value)...)
	}
	return lines, nil
}

var codes = map[string]bool{
	"$.status": true, "$.reason": true,
	"$.reply.status": true, "$.reply.reason": true,
	"$.error.status": true, "$.error.reason": true,
}

func describeValue(path string, value any) (lines []string) {
	kind := "null"
	switch value := value.(type) {
	case map[string]any:
		kind = "object"
		for name, field := range value {
			lines = append(lines, describeValue(path+"."+name, field)...)
		}
	case []any:
		kind = "array"
		for _, item := range value {
			lines = append(lines, describeValue(path+"[]", item)...)
		}
	case string:
		kind = "string"
		if codes[path] {
			kind = fmt.Sprintf("string %q", value)
		}
	case float64:
		kind = "number"
	case bool:
		kind = "boolean"
	}
	return append(lines, path+" "+kind)
}
