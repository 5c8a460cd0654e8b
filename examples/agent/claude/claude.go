// Package claude is a loop.Model on Anthropic's Messages API.
package claude

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"countersign/examples/agent/loop"
)

type chat struct {
	client anthropic.Client
	params anthropic.MessageNewParams
}

// New starts a conversation. The SDK reads its key from the environment.
func New(model, task string) loop.Model {
	return &chat{anthropic.NewClient(), anthropic.MessageNewParams{
		Model: cmp.Or(model, "claude-sonnet-4-6"), MaxTokens: 4096,
		System:   []anthropic.TextBlockParam{{Text: loop.System}},
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(task))},
		Tools: []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{
			Name: loop.ToolName, Description: anthropic.String(loop.ToolHelp),
			InputSchema: anthropic.ToolInputSchemaParam{Properties: loop.ToolProperties, Required: []string{"args"}},
		}}},
	}}
}

func (c *chat) Next(ctx context.Context, steps []loop.Step) (calls []loop.Call, closing string, err error) {
	var results []anthropic.ContentBlockParamUnion
	for _, step := range steps {
		results = append(results, anthropic.NewToolResultBlock(step.ID, step.Output, step.Exit != 0))
	}
	if results != nil {
		c.params.Messages = append(c.params.Messages, anthropic.NewUserMessage(results...))
	}
	reply, err := c.client.Messages.New(ctx, c.params)
	if err != nil {
		return nil, "", err
	}
	c.params.Messages = append(c.params.Messages, reply.ToParam())
	for _, block := range reply.Content {
		if closing += block.Text; block.Type == "tool_use" {
			call := loop.Call{ID: block.ID}
			if json.Unmarshal(block.Input, &call) != nil {
				call.Args = nil
			}
			calls = append(calls, call)
		}
	}
	return calls, closing, nil
}
