package mcpimport

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// entry is one server, as agent hosts and editors write it.
type entry struct {
	Command      string
	Args         []string
	Env, Headers map[string]scalar
	Cwd, EnvFile string
	Type         string
	Disabled     bool

	URL, ServerURL, HTTPURL string
}

// scalar is a string, or a number or a boolean that was meant as one.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if data[0] == '{' || data[0] == '[' {
		return errors.New("each value under env and headers must be a string")
	}
	*s = scalar(data)
	if data[0] == '"' || data[0] == 'n' {
		*s = ""
		return json.Unmarshal(data, (*string)(s))
	}
	return nil
}

// Servers is the entries of a file, by name. Each is read by itself, so that one which is malformed leaves the others.
type Servers map[string]json.RawMessage

// Parse reads a file that has its servers under mcpServers or servers.
func Parse(name, text string) (Servers, error) {
	data := []byte(strings.TrimPrefix(text, "\ufeff"))
	var file struct {
		MCPServers, Servers Servers
		MCP                 struct{ Servers Servers }
	}
	err := json.Unmarshal(data, &file)
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("%s holds NUL bytes, as a file saved in UTF-16 does; save it as UTF-8", name)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok { // Its text could quote a part of a secret.
		return nil, fmt.Errorf("%s:%d: this is not JSON; remove any comment, or comma before a closing bracket", name, 1+bytes.Count(data[:syntax.Offset], []byte("\n")))
	}
	all := Servers{}
	for _, some := range []Servers{file.MCP.Servers, file.Servers, file.MCPServers} {
		maps.Copy(all, some)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf(`%s has no servers; it should start {"mcpServers": {`, name)
	}
	return all, nil
}
