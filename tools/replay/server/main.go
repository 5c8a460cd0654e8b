// Server is the MCP server of a replay. It answers with the results in calls.json, in its folder.
package main

import (
	"encoding/json"
	"log"
	"maps"
	"os"
	"reflect"
	"slices"
)

type object = map[string]any

type call struct {
	Tool   string
	Args   object
	Result json.RawMessage
	served bool
}

func main() {
	var calls []*call
	data, err := os.ReadFile("calls.json")
	if err == nil {
		err = json.Unmarshal(data, &calls)
	}
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); err == nil; {
		var m struct {
			ID     any
			Method string
			Params struct {
				Name      string
				Arguments object
			}
		}
		if in.Decode(&m) != nil {
			return
		}
		result := object{"protocolVersion": "2025-11-25", "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "replay", "version": "1"}}
		switch m.Method {
		case "tools/list":
			result = object{"tools": tools(calls)}
		case "tools/call":
			result = object{"content": []object{{"type": "text", "text": answer(calls, m.Params.Name, m.Params.Arguments)}}}
		}
		if m.ID != nil {
			err = out.Encode(object{"jsonrpc": "2.0", "id": m.ID, "result": result})
		}
	}
	log.Fatal(err)
}

// tools declares each tool with the arguments that it was called with.
func tools(calls []*call) (all []object) {
	args := map[string]object{}
	for _, c := range calls {
		if args[c.Tool] == nil {
			args[c.Tool] = object{}
		}
		declare(args[c.Tool], c.Args)
	}
	for _, name := range slices.Sorted(maps.Keys(args)) {
		all = append(all, object{"name": name, "inputSchema": object{"type": "object", "properties": args[name]}})
	}
	return all
}

// declare adds an object's keys to a schema's properties, with those of the objects in its lists.
// The keys of an object that is in no list may be data, such as a user's name, so they are left out.
func declare(properties, value object) {
	for name, item := range value {
		if properties[name] == nil {
			properties[name] = object{"items": object{"properties": object{}}}
		}
		list, _ := item.([]any)
		for _, item := range list {
			inner, _ := item.(object)
			declare(properties[name].(object)["items"].(object)["properties"].(object), inner)
		}
	}
}

func answer(calls []*call, tool string, args object) (text string) {
	i := slices.IndexFunc(calls, func(c *call) bool {
		return !c.served && c.Tool == tool && (len(args)+len(c.Args) == 0 || reflect.DeepEqual(c.Args, args))
	})
	if i < 0 {
		log.Fatal("this call was not recorded")
	}
	calls[i].served = true
	if json.Unmarshal(calls[i].Result, &text) != nil {
		return string(calls[i].Result)
	}
	return text
}
