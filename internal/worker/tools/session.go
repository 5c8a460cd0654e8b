package tools

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"countersign/internal/text/lazy"
	"countersign/internal/text/redact"
	"countersign/internal/text/strictjson"
)

const (
	maxMessage = 8 << 20
	// MaxTools is the most that a plugin may offer.
	MaxTools       = 256
	maxDefinitions = 512 << 10 // bytes of all of them, which an approver is shown
)

// session is a minimal MCP client: one request at a time, each sent exactly
// once. An SDK's client would round large numbers, drop parts of a definition and answer from a cache.
type session struct {
	in   *bufio.Scanner
	out  *json.Encoder
	last int
	meta object // set for a server of the revision that has no handshake
}

type object = map[string]any

// toolError is a server's JSON-RPC error. Its text is the plugin's own.
type toolError struct {
	Text string `json:"message"`
}

func (*toolError) Error() string { return "the plugin answered with an error" }

// errTooDeep is an answer that was not decoded, because it is nested too deeply.
var errTooDeep = fmt.Errorf("its answer is nested more than %d levels deep", strictjson.MaxDepth)

func newSession(in io.Reader, out io.Writer) *session {
	s := &session{in: bufio.NewScanner(in), out: json.NewEncoder(out)}
	s.in.Buffer(nil, maxMessage)
	s.out.SetEscapeHTML(false)
	return s
}

// open declares no capability: a plugin gets no sampling, elicitation or roots.
func (s *session) open() error {
	client := object{"name": "countersign", "version": "1"}
	_, err := s.ask("initialize", object{"protocolVersion": "2025-11-25", "capabilities": object{}, "clientInfo": client})
	if _, refused := errors.AsType[*toolError](err); refused {
		const prefix = "io.modelcontextprotocol/"
		s.meta = object{prefix + "protocolVersion": "2026-07-28", prefix + "clientInfo": client, prefix + "clientCapabilities": object{}}
		return nil
	}
	if err != nil {
		return err
	}
	return s.out.Encode(object{"jsonrpc": "2.0", "method": "notifications/initialized"})
}

func (s *session) ask(method string, params object) (json.RawMessage, error) {
	s.last++
	if s.meta != nil {
		params["_meta"] = s.meta
	}
	err := s.out.Encode(object{"jsonrpc": "2.0", "id": s.last, "method": method, "params": params})
	for err == nil && s.in.Scan() {
		var m struct {
			ID, Result json.RawMessage
			Method     string
			Error      *toolError
		}
		message, tooDeep := strictjson.Prune(s.in.Bytes(), strictjson.MaxDepth)
		decodeErr := json.Unmarshal(message, &m)
		switch {
		case decodeErr != nil || m.ID == nil: // a banner, or a notification
		case m.Method == "ping":
			err = s.out.Encode(object{"jsonrpc": "2.0", "id": m.ID, "result": object{}})
		case m.Method != "":
			err = s.out.Encode(object{"jsonrpc": "2.0", "id": m.ID, "error": object{"code": -32601, "message": "the broker offers no methods"}})
		case string(m.ID) != strconv.Itoa(s.last): // the answer to another request
		case m.Error != nil:
			return nil, m.Error
		// guard "plugins: a deep answer is not decoded"
		case tooDeep:
			return nil, errTooDeep
		default:
			return m.Result, nil
		}
	}
	if errors.Is(s.in.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("it sent a message of more than %d MiB", maxMessage>>20)
	}
	return nil, cmp.Or(err, errors.New("it stopped, or ran out of time, before it answered"))
}

// ValidName matches the name of a tool.
var ValidName = lazy.Regexp(`^[A-Za-z0-9_.-]{1,128}$`)

// tools returns each tool's definition in canonical form.
func (s *session) tools() (map[string]json.RawMessage, error) {
	tools, size, params := map[string]json.RawMessage{}, 0, object{}
	for range MaxTools {
		raw, err := s.ask("tools/list", params)
		if err != nil {
			return nil, err
		}
		var page struct {
			Tools      []json.RawMessage
			NextCursor string
		}
		if err := json.Unmarshal(raw, &page); err != nil {
			return nil, errors.New("its list of tools is malformed")
		}
		for _, raw := range page.Tools {
			size += len(raw)
			if size > maxDefinitions || len(tools) == MaxTools {
				return nil, fmt.Errorf("it has more than %d tools, or %d KiB of definitions", MaxTools, maxDefinitions>>10)
			}
			tree, _ := redact.Tree(raw) // It was just parsed.
			definition, _ := tree.(object)
			name, _ := definition["name"].(string)
			if !ValidName().MatchString(name) || tools[name] != nil {
				return nil, errors.New("each tool needs a name of its own, of letters, digits, dots, dashes and underscores")
			}
			tools[name], _ = json.Marshal(definition)
		}
		if page.NextCursor == "" {
			return tools, nil
		}
		params["cursor"] = page.NextCursor
	}
	return nil, errors.New("its list of tools has no end")
}
