package tools

import (
	"encoding/json"
	"errors"

	"countersign/internal/text/redact"
)

// maxResources is how many resources, and as many templates, are listed.
const maxResources = 1000

var errEnough = errors.New("the list is long enough")

// read returns a result whose data has a resource's contents, or else the lists of resources and templates.
func (s *session) read(call Call) (object, error) {
	hide := Scrubber(call.Secrets)
	data, err := s.resources(call.Tool)
	if refusal, ok := errors.AsType[*toolError](err); ok {
		return bounded(object{"is_error": true, "error": hide.String(refusal.Text)}, call.MaxResult), nil
	}
	if err != nil {
		return nil, err
	}
	tree, err := redact.Tree(data)
	if err != nil {
		return nil, err
	}
	return bounded(object{"data": hide.Value(tree)}, call.MaxResult), nil
}

func (s *session) resources(uri string) (json.RawMessage, error) {
	if uri != "" {
		raw, err := s.ask("resources/read", object{"uri": uri})
		var reply struct {
			Contents []json.RawMessage `json:"contents"`
		}
		if err == nil {
			err = json.Unmarshal(raw, &reply)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}
	resources, err := s.list("resources/list", "resources")
	if err != nil {
		return nil, err
	}
	templates, err := s.list("resources/templates/list", "resourceTemplates")
	if err != nil {
		return nil, err
	}
	return json.Marshal(object{"resources": resources, "templates": templates})
}

func (s *session) list(method, key string) ([]json.RawMessage, error) {
	items, size := []json.RawMessage{}, 0
	err := s.each(method, key, func(item json.RawMessage) error {
		size += len(item)
		if len(items) == maxResources || size > maxMessage {
			return errEnough
		}
		items = append(items, item)
		return nil
	})
	if refusal, ok := errors.AsType[*toolError](err); errors.Is(err, errEnough) || ok && refusal.Code == noSuchMethod {
		err = nil
	}
	return items, err
}
