// Package loop is a bounded tool loop whose one tool is countersign-request.
// It holds no credential and enforces no policy: the broker does both.
package loop

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
)

// What a language model is told about its job and its tool.
const (
	System = "You are a support agent. Do the task with the request tool; its arguments [\"grants\"] list what you may do. " +
		"A value such as hdl_... stands for a sensitive one: pass it on unchanged. Do not repeat a request that is pending or unknown."
	ToolName = "request"
	ToolHelp = "Runs countersign-request with these arguments, and returns its JSON answer. Examples: " +
		`["record.read","--resource","order/1001"], ["note.write","--resource","order/1001","--text","..."], ` +
		`["message.send","--to","...","--body","..."], ["stripe.refund","--charge","ch_1","--amount","12.50","--currency","USD"].`
)

// ToolProperties is the JSON Schema of the tool's input, which decodes into a Call.
var ToolProperties = map[string]any{"args": map[string]any{"type": "array", "items": map[string]any{"type": "string"}}}

// ErrTooLong means that the model still had calls to make when its steps ran out.
var ErrTooLong = errors.New("the agent used all its steps")

// Call is one use of the tool. Args is empty if the model's input could not be read.
type Call struct {
	ID   string   `json:"-"`
	Args []string `json:"args"`
}

// Step is a call and what came of it.
type Step struct {
	Call
	Exit   int    `json:"exit"`
	Output string `json:"output"`
}

// Model chooses calls.
type Model interface {
	// Next takes the steps that answer its last calls, and returns more calls, or none and its closing words.
	Next(ctx context.Context, steps []Step) (calls []Call, closing string, err error)
}

// Run lets a model make up to limit calls to a program, and shows each as it ends.
func Run(ctx context.Context, model Model, program string, limit int, show func(Step)) (closing string, err error) {
	var steps []Step
	for {
		calls, closing, err := model.Next(ctx, steps)
		if err != nil || len(calls) == 0 {
			return closing, err
		}
		steps = nil
		for _, call := range calls {
			if limit--; limit < 0 {
				return "", ErrTooLong
			}
			step, err := request(ctx, program, call)
			if err != nil {
				return "", err
			}
			show(step)
			steps = append(steps, step)
		}
	}
}

func request(ctx context.Context, program string, call Call) (Step, error) {
	if len(call.Args) == 0 {
		return Step{call, 2, `the input must be {"args": [strings]}`}, nil
	}
	cmd := exec.CommandContext(ctx, program, append([]string{"--json"}, call.Args...)...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		return Step{}, fmt.Errorf("run %s: %w", program, err)
	}
	return Step{call, cmd.ProcessState.ExitCode(), string(out)}, nil
}
