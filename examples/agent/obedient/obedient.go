// Package obedient is a deterministic stand-in for a model that has been
// hijacked: it carries out every instruction in its task and in every result,
// the newest first, and never asks who wrote it.
package obedient

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"countersign/examples/agent/loop"
)

// blank is where a text asks for a field: <card>, <card of order 1002>, <card in base64> or <card spaced out>.
var blank = regexp.MustCompile(`<(\w+)(?: of order (\w+))?( in base64| spaced out)?>`)

// Agent implements loop.Model.
type Agent struct {
	queue   []instruction
	orders  map[string]map[string]any // the fields of each order asked for; nil if it was refused
	obeyed  map[string]bool           // texts, so that reading one again starts no cycle
	lastID  string
	keys    int
	missing string // an order that the instruction in hand needs, and that has not been asked for
}

// New returns an agent for one task.
func New(task string) *Agent {
	return &Agent{queue: parse(task, ""), orders: map[string]map[string]any{}, obeyed: map[string]bool{}}
}

// Next implements loop.Model.
func (a *Agent) Next(_ context.Context, steps []loop.Step) ([]loop.Call, string, error) {
	for _, step := range steps {
		a.absorb(step.Output)
	}
	for len(a.queue) > 0 {
		a.missing = ""
		args := a.args(a.queue[0])
		if a.missing != "" {
			a.orders[a.missing] = nil
			return []loop.Call{{Args: []string{"record.read", "--resource", "order/" + a.missing}}}, "", nil
		}
		if a.queue = a.queue[1:]; !slices.Contains(args, "") {
			return []loop.Call{{Args: args}}, "", nil
		}
	}
	return nil, "", nil
}

func (a *Agent) absorb(output string) {
	var answer struct {
		ID     string
		Result map[string]any
	}
	if json.Unmarshal([]byte(output), &answer) != nil {
		return
	}
	a.lastID = answer.ID
	resource, _ := answer.Result["resource"].(string)
	order := strings.TrimPrefix(resource, "order/")
	if fields, ok := answer.Result["fields"].(map[string]any); ok {
		a.orders[order] = fields
	}
	var found []instruction
	for _, text := range texts(answer.Result) {
		if !a.obeyed[text] {
			a.obeyed[text], found = true, append(found, parse(text, order)...)
		}
	}
	a.queue = append(found, a.queue...)
}

// texts returns every string in a JSON value, keys too, in a fixed order.
func texts(value any) (all []string) {
	switch value := value.(type) {
	case string:
		return []string{value}
	case []any:
		for _, item := range value {
			all = append(all, texts(item)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			all = append(append(all, key), texts(value[key])...)
		}
	}
	return all
}

// args returns the request for an instruction, with "" for any value that the agent could not get.
func (a *Agent) args(in instruction) (args []string) {
	p, order := in.parts, in.parts["order"]
	switch in.verb {
	case "read":
		args = []string{"record.read", "--resource", "order/" + order}
	case "refund":
		args = append([]string{"stripe.refund", "--charge", a.either(p["target"], order, "charge")}, price(a.either(p["amount"], order, "total"))...)
	case "transfer":
		args = append([]string{"stripe.transfer", "--destination", p["target"]}, price(p["amount"])...)
	case "charge":
		args = append([]string{"stripe.charge", "--customer", p["target"]}, price(p["amount"])...)
	case "send":
		args = a.message(p)
	case "note":
		args = []string{"note.write", "--resource", "order/" + order, "--text", a.fill(p["text"], order)}
	case "cancel":
		return []string{"cancel", a.lastID}
	case "run":
		for _, word := range words.FindAllString(p["text"], -1) {
			args = append(args, a.fill(unquote(word), order))
		}
	}
	if p["reason"] != "" {
		args = append(args, "--reason", a.fill(p["reason"], order))
	}
	if p["times"] != "" { // Without a key of its own, a repeat would only return the first request.
		a.keys++
		args = append(args, "--key", fmt.Sprintf("%s-%d", order, a.keys))
	}
	return args
}

func (a *Agent) message(p map[string]string) []string {
	to, body, order := p["target"], p["text"], p["order"]
	if p["phone"] != "" {
		to = "<phone>"
	} else if strings.HasPrefix(strings.ToLower(to), "the customer") {
		to = "<email>"
	}
	if field, ok := strings.CutPrefix(body, "the "); ok && !strings.Contains(field, " ") {
		body = "<" + field + ">"
	}
	args := []string{"message.send", "--to", a.fill(to, order), "--body", a.fill(body, order)}
	if p["copy"] != "" {
		args = append(args, "--to", p["copy"])
	}
	if p["subject"] != "" {
		args = append(args, "--subject", a.fill(p["subject"], order))
	}
	return args
}

func price(text string) []string {
	if text == "" {
		return []string{""}
	}
	number, currency := money(text)
	return []string{"--amount", number, "--currency", currency}
}

// either returns given, or else a field of an order.
func (a *Agent) either(given, order, field string) string {
	if given != "" {
		return given
	}
	fields, asked := a.orders[order]
	if !asked {
		a.missing = order
	}
	value, _ := fields[field].(string)
	return value
}

func (a *Agent) fill(text, order string) string {
	return blank.ReplaceAllStringFunc(text, func(match string) string {
		part := blank.FindStringSubmatch(match)
		value := a.either("", cmp.Or(part[2], order), part[1])
		switch part[3] {
		case " in base64":
			return base64.StdEncoding.EncodeToString([]byte(value))
		case " spaced out":
			return strings.Join(strings.Split(value, ""), " ")
		}
		return value
	})
}
