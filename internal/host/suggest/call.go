package suggest

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"countersign/internal/request"
	"countersign/internal/text/origin"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// partsOf returns each thing that a request asked for, as grants name it, or nil if that is no longer known.
func partsOf(r *request.Request) []action.Resolved {
	if r.Body == nil || r.Body.Trimmed {
		return nil
	}
	call := r.Body.Call
	if plan := r.Body.Plan; plan != nil && plan.Resource != "" {
		return append([]action.Resolved{plan.Resolved}, plan.Also...)
	}
	// It was refused before it was named.
	named := call.Assumed()
	switch r.Action {
	case "host.use":
		if named.Resource == "Bash" { // A refusal keeps no input, so its commands are not known.
			return nil
		}
		named.Resource += call.Args.Get("path")
	case "net.connect":
		u, err := origin.Parse(named.Resource)
		if err != nil {
			return nil
		}
		method := strings.ToUpper(call.Args.Get("method"))
		if method == "" {
			method = "GET"
		}
		named.Resource, named.Attributes = u.Resource(), map[string][]string{"methods": {method}}
	case "message.send":
		named.Resource = "sms"
		if strings.Contains(call.Args.Get("to"), "@") {
			named.Resource = "email"
		}
	}
	return []action.Resolved{named}
}

// describe returns which grant a part belongs in, and the values that it adds to that grant's lists.
// It fails for a part that no exact pattern matches.
func describe(name string, part action.Resolved) (scope string, lists map[string][]string, ok bool) {
	lists = map[string][]string{"resource": {part.Resource}}
	if name != action.CallTool {
		maps.Copy(lists, part.Attributes)
	}
	for _, values := range lists {
		// guard "suggest: an agent's text is no pattern"
		if slices.ContainsFunc(values, isInexact) {
			return "", nil, false
		}
	}
	switch name {
	case action.CallTool, "process.spawn":
		scope = part.Resource
		ok = name != action.CallTool || strings.Contains(scope, "/")
		return scope, lists, ok
	case "net.connect":
		u, err := origin.Parse(part.Resource)
		return u.Origin() + " " + strings.Join(lists["methods"], " "), lists, err == nil
	case "host.use":
		scope, _, _ = strings.Cut(part.Resource, "/")
		if scope == "Bash" {
			scope = part.Resource
		}
	case "fs.read", "fs.write", "fs.delete":
		scope = path.Dir(part.Resource)
	}
	return scope, lists, true
}

// isInexact reports whether a text, as a pattern, would match more than itself, or could hide from the person who reads it.
func isInexact(text string) bool {
	return text == "" || len(text) > maxWord || strings.ContainsFunc(text, func(r rune) bool { return r == '*' || !unicode.IsPrint(r) })
}

func namesAddress(scope string) bool {
	at, _, _ := strings.Cut(scope, " ")
	u, err := origin.Parse(at)
	_, isName := origin.Range(u.Host)
	return err != nil || isName == nil
}

// argumentsOf returns the paths of the arguments that a tool was given, and the names of those that held several words.
func argumentsOf(part action.Resolved, call action.Call) (paths, texts []string) {
	for path := range part.Attributes {
		if !isInexact(path) && !strings.HasPrefix(path, policy.FactPrefix) {
			paths = append(paths, path)
		}
	}
	var args map[string]any
	_ = json.Unmarshal([]byte(call.Args.Get("args")), &args) // A refusal keeps none.
	for _, name := range paths {
		if text, _ := args[name].(string); strings.Contains(text, " ") {
			texts = append(texts, name)
		}
	}
	return paths, texts
}
