package action

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxValues bounds a list argument.
const maxValues = 256

// Call is an action with its arguments.
type Call struct {
	Action string `json:"action"`
	Args   Args   `json:"args,omitempty"`
}

// Args maps argument names to their values.
type Args map[string]Values

// Values holds an argument's values. In JSON one value is a string and several are a list.
type Values []string

// MarshalJSON implements json.Marshaler.
func (v Values) MarshalJSON() ([]byte, error) {
	if len(v) == 1 {
		return json.Marshal(v[0])
	}
	return json.Marshal([]string(v))
}

// UnmarshalJSON implements json.Unmarshaler.
func (v *Values) UnmarshalJSON(data []byte) error {
	if len(data) > 0 && data[0] == '"' {
		*v = Values{""}
		return json.Unmarshal(data, &(*v)[0])
	}
	if json.Unmarshal(data, (*[]string)(v)) != nil {
		return errors.New(`an argument must be a string or a list of strings; write an amount as "12.50"`)
	}
	return nil
}

// Get returns an argument's first value, or "" if it is absent.
func (a Args) Get(name string) string {
	if len(a[name]) == 0 {
		return ""
	}
	return a[name][0]
}

// Money returns the amount of a canonical call, or zero if it has none.
func (c Call) Money() Money {
	m, _ := ParseMoney(c.Args.Get("amount"), c.Args.Get("currency"))
	return m
}

// Canonical checks a call against the table and returns its one spelling, so
// that calls which mean the same are equal. Its errors are safe to show.
func (c Call) Canonical() (Call, error) {
	spec, ok := Lookup(c.Action)
	if !ok {
		return Call{}, fmt.Errorf("there is no action %.40q", c.Action)
	}
	for name := range c.Args {
		if !slices.ContainsFunc(spec.Args, func(a Arg) bool { return a.Name == name }) {
			return Call{}, fmt.Errorf("%s takes no argument %.40q", c.Action, name)
		}
	}
	out := Call{Action: c.Action, Args: make(Args, len(c.Args))}
	for _, arg := range spec.Args {
		values := c.Args[arg.Name]
		replaced := len(c.Args[arg.Unless]) > 0
		switch {
		case replaced && len(values) > 0:
			return Call{}, fmt.Errorf("%s takes either --%s or %s, not both", c.Action, arg.Unless, arg.Name)
		case replaced:
		case len(values) == 0 && arg.Required && arg.Trailing:
			return Call{}, fmt.Errorf("%s needs, after --, %s", c.Action, arg.Help)
		case len(values) == 0 && arg.Required:
			return Call{}, fmt.Errorf("%s needs --%s: %s", c.Action, arg.Name, arg.Help)
		case len(values) > 1 && !arg.List:
			return Call{}, fmt.Errorf("--%s was given more than once", arg.Name)
		case len(values) > maxValues:
			return Call{}, fmt.Errorf("--%s has more than %d values", arg.Name, maxValues)
		}
		for _, value := range values {
			value, err := arg.canonical(value, c.Args)
			if err != nil {
				return Call{}, fmt.Errorf("--%s: %w", arg.Name, err)
			}
			out.Args[arg.Name] = append(out.Args[arg.Name], value)
		}
	}
	return out, nil
}

func (a Arg) canonical(value string, all Args) (string, error) {
	if limit := max(a.Max, 256); len(value) > limit {
		return "", fmt.Errorf("it has %d bytes, and the most is %d", len(value), limit)
	}
	if !utf8.ValidString(value) {
		return "", errors.New("it is not UTF-8 text")
	}
	if a.Label && !isLabel(value) {
		return "", errors.New("give " + a.Help)
	}
	switch a.Kind {
	case Text, Reason:
		return value, nil
	case JSON:
		if !json.Valid([]byte(value)) {
			return "", errors.New("it is not valid JSON")
		}
		return value, nil
	case Currency:
		return ParseCurrency(value)
	case Amount:
		code, err := ParseCurrency(all.Get("currency"))
		if err != nil {
			return value, nil //nolint:nilerr // The currency argument reports it.
		}
		m, err := ParseMoney(value, code)
		if err == nil && m.Minor == 0 {
			err = errors.New("the amount must be above zero")
		}
		return m.Decimal(), err
	}
	if a.Trailing && !strings.Contains(value, "\x00") {
		return value, nil
	}
	if value == "" {
		return "", fmt.Errorf("it is empty; give %s", a.Help)
	}
	if strings.ContainsFunc(value, unicode.IsControl) {
		return "", errors.New("it holds a line break or another control character")
	}
	return value, nil
}

func isLabel(text string) bool {
	return len(text) <= 64 && !strings.ContainsFunc(text, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(" _-.#/:", r)
	})
}
