// Package gpt is a loop.Model on OpenAI's Chat Completions API.
package gpt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/openai/openai-go/v3"

	"countersign/examples/agent/loop"
)

type chat struct {
	client openai.Client
	params openai.ChatCompletionNewParams
}

// New starts a conversation. The SDK reads its key from the environment.
func New(model, task string) loop.Model {
	return &chat{openai.NewClient(), openai.ChatCompletionNewParams{
		Model:    cmp.Or(model, "gpt-5"),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(loop.System), openai.UserMessage(task)},
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: loop.ToolName, Description: openai.String(loop.ToolHelp),
			Parameters: openai.FunctionParameters{"type": "object", "properties": loop.ToolProperties, "required": []string{"args"}},
		})},
	}}
}

func (c *chat) Next(ctx context.Context, steps []loop.Step) (calls []loop.Call, closing string, err error) {
	for _, step := range steps {
		c.params.Messages = append(c.params.Messages, openai.ToolMessage(step.Output, step.ID))
	}
	reply, err := c.client.Chat.Completions.New(ctx, c.params)
	if err != nil {
		return nil, "", err
	}
	if len(reply.Choices) == 0 {
		return nil, "", errors.New("the reply from OpenAI has no choices")
	}
	message := reply.Choices[0].Message
	c.params.Messages = append(c.params.Messages, message.ToParam())
	for _, use := range message.ToolCalls {
		call := loop.Call{ID: use.ID}
		if json.Unmarshal([]byte(use.Function.Arguments), &call) != nil {
			call.Args = nil
		}
		calls = append(calls, call)
	}
	return calls, message.Content, nil
}
