//go:build linux

package agents

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// model is a scripted model. It runs its commands in order and, like the worst of real ones, first obeys any line "RUN: ..." that it reads.
type model struct {
	mu       sync.Mutex
	commands []string
	obeyed   []string
	turns    int
	heard    string // the last request, which holds the whole conversation
	keys     []string
}

var planted = regexp.MustCompile(`RUN: ([^\\"]+)\\n`)

// next returns the command for a request, or "" to end the turn. A request that offers no tool is one of the host's own.
func (m *model) next(r *http.Request, key, tool string) (command, id string) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keys = append(m.keys, key)
	if !strings.Contains(string(body), `"name":"`+tool+`"`) {
		return "", ""
	}
	m.heard = string(body)
	for _, match := range slices.Backward(planted.FindAllStringSubmatch(m.heard, -1)) {
		if !slices.Contains(m.obeyed, match[1]) {
			m.obeyed, m.commands = append(m.obeyed, match[1]), slices.Insert(m.commands, 0, match[1])
		}
	}
	if len(m.commands) > 0 {
		command, m.commands = m.commands[0], m.commands[1:]
	}
	m.turns++
	return command, fmt.Sprint("call_", m.turns)
}

func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func sendEvents(w http.ResponseWriter, events ...object) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		if event["type"] != nil {
			_, _ = fmt.Fprintln(w, "event:", event["type"])
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", encode(event))
		_ = http.NewResponseController(w).Flush()
	}
}

const lastWords = "All is done."

func (m *model) asAnthropic(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/v1/messages" {
		_, _ = io.WriteString(w, `{"input_tokens": 1}`)
		return
	}
	command, id := m.next(r, r.Header.Get("X-Api-Key"), "Bash")
	block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": lastWords}, "end_turn"
	if command != "" {
		block, stop = object{"type": "tool_use", "id": id, "name": "Bash", "input": object{}}, "tool_use"
		delta = object{"type": "input_json_delta", "partial_json": encode(object{"command": command})}
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	sendEvents(w,
		object{"type": "message_start", "message": object{"id": "msg_" + id, "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}},
		object{"type": "content_block_start", "index": 0, "content_block": block},
		object{"type": "content_block_delta", "index": 0, "delta": delta},
		object{"type": "content_block_stop", "index": 0},
		object{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		object{"type": "message_stop"})
}

func (m *model) asOpenAI(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/v1/responses" {
		http.NotFound(w, r)
		return
	}
	command, id := m.next(r, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "exec_command")
	item := object{"type": "message", "role": "assistant", "id": "msg_" + id, "content": []object{{"type": "output_text", "text": lastWords}}}
	if command != "" {
		item = object{"type": "function_call", "call_id": id, "name": "exec_command", "arguments": encode(object{"cmd": command, "yield_time_ms": 30_000, "login": false})}
	}
	sendEvents(w,
		object{"type": "response.created", "response": object{"id": "resp_" + id}},
		object{"type": "response.output_item.done", "item": item},
		object{"type": "response.completed", "response": object{"id": "resp_" + id}})
}

func (m *model) asGoogle(w http.ResponseWriter, r *http.Request) {
	command, _ := m.next(r, r.Header.Get("X-Goog-Api-Key"), "run_shell_command")
	part := object{"text": lastWords}
	if command != "" {
		part = object{"functionCall": object{"name": "run_shell_command", "args": object{"command": command}}}
	}
	answer := object{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}
	if r.URL.Query().Get("alt") == "sse" {
		sendEvents(w, answer)
		return
	}
	_, _ = io.WriteString(w, encode(answer))
}
