package tools

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"countersign/internal/text/strictjson"
)

const maxMessage = 8 << 20

// session is a minimal MCP client: one request at a time, each sent exactly
// once. An SDK's client would round large numbers, drop parts of a definition and answer from a cache.
type session struct {
	link
	last    int
	version string // of the protocol, once it is known
	meta    object // set for a server of the revision that has no handshake

	// A plugin is asked for its tools before every call, and nearly always gives the same bytes. Those are not decoded again.
	lastPage page
	lastList list
}

// link carries messages to a server, and back.
type link interface {
	send(message) error
	receive() ([]byte, error)
}

// message is one of JSON-RPC, with what HTTP repeats of it in headers.
type message struct {
	object
	routing map[string]string
}

type object = map[string]any

// toolError is a server's JSON-RPC error. Its text is the plugin's own.
type toolError struct {
	Code any
	Text string `json:"message"`
}

// noSuchMethod is a Code, as it is decoded.
const noSuchMethod = float64(-32601)

func (*toolError) Error() string { return "the plugin answered with an error" }

// errTooDeep is an answer that was not decoded, because it is nested too deeply.
var errTooDeep = fmt.Errorf("its answer is nested more than %d levels deep", strictjson.MaxDepth)

var errTooLong = fmt.Errorf("it sent a message of more than %d MiB", maxMessage>>20)

// ErrUnreached means that a remote server was sent nothing.
var ErrUnreached = errors.New("it cannot be reached")

// open declares no capability: a plugin gets no sampling, elicitation or roots.
func (s *session) open() error {
	client := object{"name": "countersign", "version": "1"}
	raw, err := s.ask("initialize", object{"protocolVersion": "2025-11-25", "capabilities": object{}, "clientInfo": client})
	if _, refused := errors.AsType[*toolError](err); refused {
		const prefix = "io.modelcontextprotocol/"
		s.version = "2026-07-28"
		s.meta = object{prefix + "protocolVersion": s.version, prefix + "clientInfo": client, prefix + "clientCapabilities": object{}}
		return nil
	}
	if err != nil {
		return err
	}
	var hello struct{ ProtocolVersion string }
	_ = json.Unmarshal(raw, &hello) // Over pipes it does not matter.
	s.version = hello.ProtocolVersion
	return s.say(object{"method": "notifications/initialized"})
}

func (s *session) say(m object) error {
	m["jsonrpc"] = "2.0"
	routing := map[string]string{}
	if s.version != "" {
		routing["Mcp-Protocol-Version"] = s.version
	}
	if method, ok := m["method"].(string); ok && s.meta != nil {
		params, _ := m["params"].(object)
		routing["Mcp-Method"] = method
		if name, ok := cmp.Or(params["name"], params["uri"]).(string); ok {
			routing["Mcp-Name"] = name
			mirrored(routing, s.lastList.schemas[name], params["arguments"])
		}
	}
	return s.send(message{m, routing})
}

func (s *session) ask(method string, params object) (json.RawMessage, error) {
	s.last++
	if s.meta != nil {
		params["_meta"] = s.meta
	}
	err := s.say(object{"id": s.last, "method": method, "params": params})
	for err == nil {
		var line []byte
		line, err = s.receive()
		var m struct {
			ID, Result json.RawMessage
			Method     string
			Error      *toolError
		}
		pruned, tooDeep := strictjson.Prune(line, strictjson.MaxDepth)
		decodeErr := json.Unmarshal(pruned, &m)
		switch {
		case decodeErr != nil || m.ID == nil: // nothing, a banner, or a notification
		case m.Method == "ping":
			err = s.say(object{"id": m.ID, "result": object{}})
		case m.Method != "":
			err = s.say(object{"id": m.ID, "error": object{"code": -32601, "message": "the broker offers no methods"}})
		case m.Error != nil && method == "initialize": // It may be refused before its id is read.
			return nil, m.Error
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
	return nil, err
}
