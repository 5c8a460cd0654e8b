package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/text/strictjson"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// members reads a JSON object, or null, into the values that into returns for its keys. A key that is given twice is refused.
func members(data []byte, into func(key string) any) error {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	first, err := decoder.Token()
	switch {
	case err == nil && first == nil:
	case first != json.Delim('{'):
		err = errors.New("it must be a JSON object")
	default:
		err = strictjson.Members(decoder, strictjson.Exact, func(key string) error {
			value := into(key)
			if value == nil {
				return fmt.Errorf("it has no field %.40q", key)
			}
			return decoder.Decode(value)
		})
	}
	if err == nil && decoder.More() {
		err = errors.New("text follows the object")
	}
	if err != nil {
		return wire.Errorf(reasons.Invalid, "the body is not as /v1/openapi.json describes it: %s", display.Cut(err.Error(), 200))
	}
	return nil
}

func fields(data []byte, into map[string]any) error {
	return members(data, func(key string) any { return into[key] })
}

// argument is an argument's values. An object stands for its own text, as a tool's arguments do.
type argument struct{ action.Values }

func (a *argument) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		a.Values = action.Values{string(data)}
		return nil
	}
	return a.Values.UnmarshalJSON(data)
}

func submitMessage(r *http.Request, b *bearer) (any, error) {
	m, raw := client.Message{Op: "submit", Args: action.Args{}}, json.RawMessage("null")
	if err := fields(b.body, map[string]any{"action": &m.Action, "args": &raw, "key": &m.Key}); err != nil {
		return nil, err
	}
	args := map[string]*argument{}
	err := members(raw, func(name string) any {
		args[name] = new(argument)
		return args[name]
	})
	if err != nil {
		return nil, err
	}
	for name, arg := range args {
		m.Args[name] = arg.Values
	}
	m.WaitMS, err = waitOf(r)
	return m, err
}

func statusMessage(r *http.Request, _ *bearer) (any, error) {
	wait, err := waitOf(r)
	return client.Message{Op: "wait", ID: r.PathValue("id"), WaitMS: wait}, err
}

// waitOf returns the query's wait in milliseconds, or zero. A bare number is seconds.
func waitOf(r *http.Request) (int64, error) {
	text := r.URL.Query().Get("wait")
	if strings.Trim(text, "0123456789") == "" {
		text = "0" + text + "s"
	}
	wait, err := time.ParseDuration(text)
	if err != nil || wait < 0 {
		return 0, wire.Errorf(reasons.Invalid, "wait is a length of time, such as 30s")
	}
	return wait.Milliseconds(), nil
}

func toolsMessage(r *http.Request, _ *bearer) (any, error) {
	return client.Message{Op: "tools", ID: r.URL.Query().Get("revision")}, nil
}

func plainMessage(op string) func(*http.Request, *bearer) (any, error) {
	return func(r *http.Request, _ *bearer) (any, error) {
		return client.Message{Op: op, ID: r.PathValue("id")}, nil
	}
}

func startMessage(_ *http.Request, b *bearer) (any, error) {
	var run operator.Run
	var lasts, amount, currency string
	err := fields(b.body, map[string]any{
		"subject": &run.Subject, "purpose": &run.Purpose, "task": &run.Task, "for": &run.For, "for_token": &run.ForToken,
		"lasts": &lasts, "actions": &run.Actions, "only": &run.Only, "per_run": &amount, "currency": &currency,
		"allow": &run.Allow, "values": &run.Values,
	})
	if err != nil {
		return nil, err
	}
	if lasts != "" {
		run.Lasts, err = time.ParseDuration(lasts)
	}
	if err == nil && amount+currency != "" {
		run.Ceiling, err = action.ParseMoney(amount, currency)
	}
	if err == nil && run.Only != nil && len(run.Only) == 0 { // It would allow every action.
		err = errors.New("only needs an action")
	}
	if err != nil {
		return nil, wire.Errorf(reasons.Invalid, "%s", display.Cut(err.Error(), 200))
	}
	return operator.Message{Op: "run.start", Run: &run}, nil
}

func endMessage(r *http.Request, _ *bearer) (any, error) {
	return operator.Message{Op: "run.end", ID: r.PathValue("id")}, nil
}

// launch sends a launcher's message. Its reply says nothing of the broker's host.
func launch(ctx context.Context, b *bearer, message any) (json.RawMessage, error) {
	var run struct {
		ID      string           `json:"id"`
		Token   string           `json:"token,omitempty"`
		Subject string           `json:"subject"`
		Purpose string           `json:"purpose"`
		For     policy.Principal `json:"for,omitzero"`
		Expires time.Time        `json:"expires"`
	}
	if err := b.send(ctx, message, &run); err != nil {
		return nil, err
	}
	return json.Marshal(run)
}
