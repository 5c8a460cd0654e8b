package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"countersign/pkg/action"
)

const maxEvent = 2 << 20

// object is a JSON object. It is a map so that keys are case-sensitive, as they are for the host.
type object map[string]json.RawMessage

// text returns "" for a field that is absent.
func (o object) text(name string) (text string, err error) {
	if o[name] == nil {
		return "", nil
	}
	if err := json.Unmarshal(o[name], &text); err != nil {
		return "", fmt.Errorf("the event's %s is not a string", name)
	}
	return text, nil
}

// readEventInTime gives up on a stdin that stays open, or a file system that hangs.
func (h host) readEventInTime(ctx context.Context, in io.Reader) (action.Call, error) {
	var call action.Call
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer catch(&err)
		call, err = h.readEvent(in)
	}()
	select {
	case <-done:
		return call, err
	case <-ctx.Done():
		return action.Call{}, context.Cause(ctx)
	case <-time.After(h.step):
		return action.Call{}, fmt.Errorf("the event could not be read within %s; the host writes it to stdin, and closes that", h.step)
	}
}

// readEvent turns an event into a call of host.use.
func (h host) readEvent(in io.Reader) (call action.Call, err error) {
	data, err := io.ReadAll(io.LimitReader(in, maxEvent+1))
	if err != nil {
		return call, fmt.Errorf("cannot read the event: %w", err)
	}
	if len(data) > maxEvent {
		return call, errors.New("the event is larger than 2 MiB; work in smaller pieces")
	}
	var event, input object
	badEvent := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &event)
	badInput := json.Unmarshal(event["tool_input"], &input)
	if badEvent != nil || badInput != nil || input == nil {
		return call, errors.New("stdin must be one JSON object, with a tool_name and the object tool_input")
	}
	name, badName := event.text("hook_event_name")
	tool, badTool := event.text("tool_name")
	cwd, badCwd := event.text("cwd")
	if err := errors.Join(badName, badTool, badCwd); err != nil {
		return call, err
	}
	if name != "" && name != h.event {
		return call, fmt.Errorf("this hook is for %s, not %.40q; move it in the host's settings", h.event, name)
	}

	use := toolUse{name: cmp.Or(h.tools[tool], tool), own: tool, cwd: cwd, input: input}
	targets, err := use.targets()
	if err != nil {
		return call, err
	}
	call = action.Call{Action: "host.use", Args: action.Args{"tool": {use.name}, "input": {string(event["tool_input"])}, "path": targets}}
	if cwd != "" {
		call.Args["cwd"] = action.Values{cwd}
	}
	return call.Canonical()
}
