package tools

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"countersign/internal/text/redact"
	"countersign/internal/text/strictjson"
)

var tooDeep = fmt.Sprintf("the result is nested more than %d levels deep", strictjson.MaxDepth)

// decode parses a tool's blocks of text as a JSON object or list, or returns nil if they are neither.
func decode(texts []string) (data any, deep bool) {
	encoded := strings.TrimSpace(strings.Join(texts, ","))
	if !strings.HasPrefix(encoded, "{") && !strings.HasPrefix(encoded, "[") {
		return nil, false
	}
	if len(texts) > 1 { // Some servers send each item of a list as a block.
		encoded = "[" + encoded + "]"
	}
	pruned, deep := strictjson.Prune([]byte(encoded), strictjson.MaxDepth)
	if deep {
		return nil, json.Valid(pruned)
	}
	data, _ = redact.Tree(json.RawMessage(pruned)) // If it is not JSON, it stays text.
	return data, false
}

// resultOf turns a tool's reply into a result of at most maxBytes.
func resultOf(reply any, hasSensitive bool, maxBytes int64) object {
	whole, _ := reply.(map[string]any)
	blocks, _ := whole["content"].([]any)
	var texts []string
	var others, order []any
	for _, item := range blocks {
		block, _ := item.(map[string]any)
		if text, ok := block["text"].(string); ok && block["type"] == "text" {
			texts, order = append(texts, text), append(order, block)
		} else {
			order, others = append(order, len(others)), append(others, item)
		}
	}
	data, deep := whole["structuredContent"], false
	if data == nil {
		data, deep = decode(texts)
	}
	result := map[string]any{}
	switch {
	case deep:
		result["withheld"] = tooDeep
	case data != nil:
		result["data"] = data
	case hasSensitive:
		result["withheld"] = "the policy calls some fields sensitive, and this result has no fields to tell them by"
	default:
		result["data"] = strings.Join(texts, "\n")
	}
	if others != nil && !hasSensitive {
		result["attachments"] = others
	}
	result = bounded(result, maxBytes)
	if result["data"] != nil && whole["structuredContent"] != nil {
		result["structured"] = true
	}
	text, _ := result["data"].(string)
	isData := reflect.DeepEqual(order, []any{object{"type": "text", "text": text}})
	// The text may repeat a sensitive field, where nothing could tell it.
	// guard "tools: text does not get round a handle"
	if result["data"] != nil && !hasSensitive && !isData && order != nil && fits(order, maxBytes) {
		result["content"] = order
	}
	if kind, _ := whole["resultType"].(string); whole["isError"] == true || kind != "" && kind != "complete" {
		result["is_error"] = true
	}
	return result
}

func fits(value any, maxBytes int64) bool {
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	return int64(len(encoded)) <= maxBytes
}

// bounded returns a result, unless it is too large.
func bounded(result object, maxBytes int64) object {
	if encoded, _ := json.Marshal(result); int64(len(encoded)) > maxBytes {
		return object{"withheld": fmt.Sprintf("the result has %d bytes, which is more than the policy allows; ask for less", len(encoded))}
	}
	return result
}
