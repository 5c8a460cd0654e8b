package service

import (
	"fmt"
	"strings"

	"countersign/internal/text/lazy"
)

// Template is text with placeholders such as {customer}.
type Template string

// The placeholders that are not arguments.
const (
	RequestID     = "request.id"
	Reference     = "request.reference"
	Currency      = "request.currency"
	CurrencyLower = "request.currency_lower"
	ResultPrefix  = "result."
	FactsPrefix   = "facts."
)

var placeholder = lazy.Regexp(`\{[^{}]*\}`)

// Values are what placeholders stand for: each a string, a json.Number or a bool.
type Values map[string]any

// Names returns its placeholders.
func (t Template) Names() (names []string) {
	for _, found := range placeholder().FindAllString(string(t), -1) {
		names = append(names, strings.Trim(found, "{}"))
	}
	return names
}

// Text fills it in, in one pass, and reports whether it had every value.
func (t Template) Text(values Values, escape func(string) string) (text string, whole bool) {
	whole = true
	text = placeholder().ReplaceAllStringFunc(string(t), func(found string) string {
		value, given := values[strings.Trim(found, "{}")]
		whole = whole && given
		if !given {
			return escape("")
		}
		return escape(fmt.Sprint(value))
	})
	return text, whole
}

func asItIs(text string) string { return text }

// Fill returns a constant as it is, and a table or a template filled in. A placeholder that stands alone keeps
// its value's type. What lacks a value is left out, and so is a table that this leaves empty: the result is then nil.
func Fill(shape any, values Values) any {
	switch shape := shape.(type) {
	case Template:
		if names := shape.Names(); len(names) == 1 && string(shape) == "{"+names[0]+"}" {
			return values[names[0]]
		}
		if text, whole := shape.Text(values, asItIs); whole {
			return text
		}
		return nil
	case []any:
		var list []any
		for _, item := range shape {
			if filled := Fill(item, values); filled != nil {
				list = append(list, filled)
			}
		}
		if list == nil {
			return nil
		}
		return list
	case map[string]any:
		table := map[string]any{}
		for key, item := range shape {
			if filled := Fill(item, values); filled != nil {
				table[key] = filled
			}
		}
		if len(table) == 0 {
			return nil
		}
		return table
	}
	return shape
}
