package service

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"countersign/internal/text/lazy"
	"countersign/pkg/action"
)

// Arg is one argument of a tool.
type Arg struct {
	Type        string
	Optional    bool
	Description string
	Enum        []string
	Prefix      []string // one of which starts it
	Min, Max    *int64
}

// Minor is the type of an amount that the agent gives as a decimal, and that the API gets in minor units.
const Minor = "minor"

var (
	types   = []string{"string", "integer", "decimal", Minor, "boolean"}
	integer = lazy.Regexp(`^(0|-?[1-9]\d{0,17})$`)
	decimal = lazy.Regexp(`^(0|[1-9]\d{0,17})(\.\d{1,18})?$`)
)

// Schema returns the JSON Schema of a tool's arguments.
func (t *Tool) Schema() map[string]any {
	properties, required := map[string]any{}, []any{}
	for _, name := range slices.Sorted(maps.Keys(t.Args)) {
		a := t.Args[name]
		p := map[string]any{"type": a.Type}
		hint := ""
		switch {
		case a.Type == "decimal" || a.Type == Minor:
			p["type"], hint = "string", "A plain decimal, such as 12.50."
		case a.Enum != nil:
			p["enum"] = a.Enum
		case a.Prefix != nil:
			hint = "Starts with " + strings.Join(a.Prefix, " or ")
		}
		for key, bound := range map[string]*int64{"minimum": a.Min, "maximum": a.Max} {
			if bound != nil && a.Type == "integer" {
				p[key] = *bound
			}
		}
		if text := strings.TrimSpace(a.Description + " " + hint); text != "" {
			p["description"] = text
		}
		properties[name] = p
		if !a.Optional {
			required = append(required, name)
		}
	}
	return map[string]any{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

// Check returns the arguments of a call, each in the one form of its type. Its error quotes none of them.
func (t *Tool) Check(args map[string]any) (Values, error) {
	names := slices.Sorted(maps.Keys(t.Args))
	for name := range args {
		// guard "services: no argument is undeclared"
		if _, declared := t.Args[name]; !declared {
			return nil, fmt.Errorf("the tool takes only these arguments: %s", strings.Join(names, ", "))
		}
	}
	values := Values{}
	for _, name := range names {
		a := t.Args[name]
		given, present := args[name]
		if !present && a.Optional {
			continue
		}
		value, want := a.check(given)
		if want != "" {
			return nil, fmt.Errorf("%s must be %s", name, want)
		}
		values[name] = value
	}
	return values, nil
}

// check returns a value, or else what it should have been.
func (a Arg) check(given any) (value any, want string) {
	text, isText := given.(string)
	number, isNumber := given.(json.Number)
	if isText {
		number = json.Number(text)
	}
	switch a.Type {
	case "boolean":
		if _, ok := given.(bool); !ok {
			return nil, "true or false"
		}
		return given, ""
	case "integer":
		if !isNumber || !integer().MatchString(string(number)) {
			return nil, "a whole number, without quotes"
		}
		return number, a.bounds(number)
	case "decimal", Minor:
		if !decimal().MatchString(string(number)) {
			return nil, "a plain decimal, such as 12.50, with no sign or exponent"
		}
		return number, a.bounds(number)
	}
	switch {
	case !isText:
		return nil, "a string"
	case a.Enum != nil && !slices.Contains(a.Enum, text):
		return nil, "one of: " + strings.Join(a.Enum, ", ")
	case a.Prefix != nil && !slices.ContainsFunc(a.Prefix, func(prefix string) bool { return strings.HasPrefix(text, prefix) }):
		return nil, "a string that starts with " + strings.Join(a.Prefix, " or ")
	}
	return text, ""
}

func (a Arg) bounds(number json.Number) (want string) {
	n, _ := new(big.Rat).SetString(string(number)) // Its form has been checked.
	switch {
	case a.Min != nil && n.Cmp(big.NewRat(*a.Min, 1)) < 0:
		return fmt.Sprint("at least ", *a.Min)
	case a.Max != nil && n.Cmp(big.NewRat(*a.Max, 1)) > 0:
		return fmt.Sprint("at most ", *a.Max)
	}
	return ""
}

// WithMoney adds the currency to values, and puts each amount that the API wants so in minor units.
func (t *Tool) WithMoney(values Values, currency string) error {
	values[Currency], values[CurrencyLower] = currency, strings.ToLower(currency)
	for name, a := range t.Args {
		if a.Type != Minor || values[name] == nil {
			continue
		}
		m, err := action.ParseMoney(fmt.Sprint(values[name]), currency)
		if err != nil {
			return fmt.Errorf("%s must be an amount in %s", name, currency)
		}
		values[name] = json.Number(fmt.Sprint(m.Minor))
	}
	return nil
}

// Meaning returns the arguments among values, with each number in its one spelling.
func (t *Tool) Meaning(values Values) map[string]any {
	meaning := map[string]any{}
	for name := range t.Args {
		meaning[name] = values[name]
		if number, ok := values[name].(json.Number); ok {
			meaning[name], _ = new(big.Rat).SetString(string(number)) // Its form has been checked.
		}
	}
	return meaning
}
