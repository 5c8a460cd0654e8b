package tools

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"countersign/internal/text/lazy"
	"countersign/internal/text/redact"
)

const (
	// MaxTools is the most that a plugin may offer.
	MaxTools       = 256
	maxDefinitions = 512 << 10 // bytes of all of them, which an approver is shown
	maxPages       = 256       // of a list
)

// page is one answer to a request for a list.
type page struct {
	raw json.RawMessage
	key string

	text   json.RawMessage // under the key
	items  []json.RawMessage
	cursor *string
}

func (s *session) decodePage(raw json.RawMessage, key string) (page, error) {
	// guard "plugins: a page that differs is decoded"
	if key == s.lastPage.key && bytes.Equal(raw, s.lastPage.raw) {
		return s.lastPage, nil
	}
	var members map[string]json.RawMessage
	malformed := json.Unmarshal(raw, &members)
	p := page{raw: raw, key: key, text: members[key]}
	err := errors.Join(malformed, json.Unmarshal(orNull(p.text), &p.items), json.Unmarshal(orNull(members["nextCursor"]), &p.cursor))
	if err != nil {
		return page{}, fmt.Errorf("its list of %s is malformed", key)
	}
	// guard "plugins: only a small page is kept"
	if len(raw) <= maxDefinitions && len(p.items) <= MaxTools {
		s.lastPage = p
	}
	return p, nil
}

func orNull(raw json.RawMessage) json.RawMessage {
	if raw == nil {
		return json.RawMessage("null")
	}
	return raw
}

// each calls visit with the items under a key, on every page of a list.
func (s *session) each(method, key string, visit func(json.RawMessage) error) error {
	params := object{}
	var first json.RawMessage
	for n := range maxPages {
		raw, err := s.ask(method, params)
		if _, refused := errors.AsType[*toolError](err); refused && params["cursor"] == "" {
			return nil
		}
		if err != nil {
			return err
		}
		p, err := s.decodePage(raw, key)
		if err != nil {
			return err
		}
		// An empty cursor is a cursor. A server that means by it that there is no more starts again, or refuses.
		if n > 0 && params["cursor"] == "" && (bytes.Equal(p.text, first) || len(p.items) == 0) {
			return nil
		}
		if n == 0 {
			first = p.text
		}
		for _, item := range p.items {
			if err := visit(item); err != nil {
				return err
			}
		}
		if p.cursor == nil {
			return nil
		}
		params["cursor"] = *p.cursor
	}
	return fmt.Errorf("its list of %s has no end", key)
}

// ValidName matches the name of a tool.
var ValidName = lazy.Regexp(`^[A-Za-z0-9_.-]{1,128}$`)

// list is a plugin's tools.
type list struct {
	given       [sha256.Size]byte          // the hash of the definitions as it gave them
	definitions map[string]json.RawMessage // in canonical form, by name
	schemas     map[string]any             // of their input
}

var errTooManyTools = fmt.Errorf("it has more than %d tools, or %d KiB of definitions", MaxTools, maxDefinitions>>10)

// tools returns each tool's definition in canonical form.
func (s *session) tools() (map[string]json.RawMessage, error) {
	var items []json.RawMessage
	size, sum := 0, sha256.New()
	err := s.each("tools/list", "tools", func(raw json.RawMessage) error {
		items, size = append(items, raw), size+len(raw)
		fmt.Fprintf(sum, "%s,", raw)
		if size > maxDefinitions {
			return errTooManyTools
		}
		return nil
	})
	if refusal, ok := errors.AsType[*toolError](err); ok && refusal.Code == noSuchMethod && len(items) == 0 { // It has only resources.
		err = nil
	}
	if err != nil {
		return nil, err
	}
	given := [sha256.Size]byte(sum.Sum(nil))
	// guard "plugins: a list that differs is decoded"
	if given != s.lastList.given {
		s.lastList, err = decodeList(items, given)
	}
	return s.lastList.definitions, err
}

// decodeList leaves out a tool whose name no grant could hold.
func decodeList(items []json.RawMessage, given [sha256.Size]byte) (list, error) {
	l := list{given: given, definitions: map[string]json.RawMessage{}, schemas: map[string]any{}}
	for _, raw := range items {
		if len(l.definitions) == MaxTools {
			return list{}, errTooManyTools
		}
		tree, _ := redact.Tree(raw) // It was just parsed.
		definition, _ := tree.(object)
		name, _ := definition["name"].(string)
		if l.definitions[name] != nil {
			return list{}, errors.New("each tool needs a name of its own")
		}
		if ValidName().MatchString(name) {
			l.schemas[name] = definition["inputSchema"]
			l.definitions[name], _ = json.Marshal(definition)
		}
	}
	return l, nil
}

// DigestOf is equal for the same definitions.
func DigestOf(definitions map[string]json.RawMessage) string {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(definitions)) {
		fmt.Fprintf(sum, "%q %d %s", name, len(definitions[name]), definitions[name])
	}
	return hex.EncodeToString(sum.Sum(nil))
}
