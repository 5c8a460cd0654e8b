package mcpserver

import (
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/pkg/action"
	"countersign/pkg/client"
)

// toolResult is the result of a tool.call.
type toolResult struct {
	Data        json.RawMessage
	Structured  bool              // Data is the tool's structured content
	Content     []json.RawMessage // its blocks in order, each of text or an index into Attachments; if Data is not all its text
	Attachments []json.RawMessage
	IsError     bool `json:"is_error"`
}

func resultOf(a client.Answer) (r toolResult) {
	if a.Action == action.CallTool {
		_ = json.Unmarshal(a.Result, &r) // It may have none.
	}
	return r
}

// block decodes one block of content. One that this revision of MCP does not know is passed on as text.
func block(raw json.RawMessage) mcp.Content {
	var holder mcp.CallToolResult
	if err := json.Unmarshal([]byte(`{"content":[`+string(raw)+`]}`), &holder); err != nil || len(holder.Content) != 1 {
		return &mcp.TextContent{Text: string(raw)}
	}
	return holder.Content[0]
}

func (r toolResult) attached() (blocks []mcp.Content) {
	for _, raw := range r.Attachments {
		blocks = append(blocks, block(raw))
	}
	return blocks
}

// withoutAttachments returns an answer for a block of text, beside which its attachments are blocks of their own.
func withoutAttachments(a client.Answer) client.Answer {
	var fields map[string]json.RawMessage
	if a.Action != action.CallTool || json.Unmarshal(a.Result, &fields) != nil || fields["attachments"] == nil {
		return a
	}
	delete(fields, "attachments")
	a.Result, _ = json.Marshal(fields) // They were just decoded.
	return a
}

// asSent returns a result as its server sent it, but for handles and secrets.
func (r toolResult) asSent(a client.Answer) *mcp.CallToolResult {
	result := complete[mcp.CallToolResult]()
	result.Meta, result.IsError, result.Content = mcp.Meta{idMeta: a.ID}, r.IsError, []mcp.Content{}
	if r.Structured {
		result.StructuredContent = r.Data
	}
	attached := r.attached()
	for _, raw := range r.Content {
		var index int
		if err := json.Unmarshal(raw, &index); err != nil {
			result.Content = append(result.Content, block(raw))
		} else if index >= 0 && index < len(attached) {
			result.Content = append(result.Content, attached[index])
		}
	}
	if r.Content == nil {
		text := string(r.Data)
		_ = json.Unmarshal(r.Data, &text) // What is not a string stays JSON.
		if text != "" {
			result.Content = append(result.Content, &mcp.TextContent{Text: text})
		}
		result.Content = append(result.Content, attached...)
	}
	if a.Repeat {
		result.Content = append(result.Content, &mcp.TextContent{Text: "Countersign: " + reword(a.Message)})
	}
	return result
}

// complete returns a result that says that it is final. The SDK adds that only to the results of handlers in its own tables.
func complete[T any]() *T {
	result := new(T)
	_ = json.Unmarshal([]byte(`{"resultType": "complete"}`), result) // It is valid.
	return result
}
