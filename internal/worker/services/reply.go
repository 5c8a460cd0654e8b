package services

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/text/lazy"
	"countersign/internal/text/service"
	"countersign/pkg/action"
)

// isID matches what is fit for the log as the name of an effect.
var isID = lazy.Regexp(`^\w[\w.:-]{0,127}$`)

func holdsAll(tree any, fields map[string]string) bool {
	for path, want := range fields {
		if !service.Holds(tree, path, want) {
			return false
		}
	}
	return true
}

// follow returns the first page with the items of the next ones in its list. A cursor is only ever a value in a query, so no reply chooses a URL.
func (e *exchange) follow(ctx context.Context, page any) (all any, truncated bool, err error) {
	p, first := e.Reply.Pages, page
	items := []any{}
	for n := 1; ; n++ {
		found := service.At(page, p.List)
		items = append(items, found...)
		next, more := strconv.Itoa(n+1), len(found) > 0 && (p.More == "" || service.Holds(page, p.More, true))
		if p.Cursor != "" {
			cursors := append([]any{""}, service.At(page, p.Cursor)...)
			next = service.Text(cursors[len(cursors)-1])
		}
		more = more && next != ""
		// guard "services: paging is bounded"
		if !more || n == p.Most {
			return withList(first, p.List, items), more, nil
		}

		e.Request.Query.Set(p.Parameter, next)
		var a Answer
		a, page, err = e.send(ctx)
		if err != nil || !a.OK() || a.Failed || a.Unread {
			return nil, false, errors.New("a later page could not be read")
		}
	}
}

// withList returns a tree with a list at a path.
func withList(tree any, path string, list []any) any {
	if path == "" || path == "." {
		return list
	}
	if table, ok := tree.(map[string]any); ok {
		key, rest, _ := strings.Cut(path, ".")
		table[key] = withList(table[key], rest, list)
	}
	return tree
}

// inMajorUnits turns the fields of these names into decimals, by the currency beside them. Money is never
// guessed, so one that is no whole number or has no currency becomes null.
func inMajorUnits(tree any, names []string) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			inMajorUnits(item, names)
		}
	case map[string]any:
		for key, item := range tree {
			inMajorUnits(item, names)
			if slices.Contains(names, key) {
				tree[key] = major(item, tree["currency"])
			}
		}
	}
}

func major(amount, currency any) any {
	number, _ := amount.(json.Number)
	digits, negative := strings.CutPrefix(string(number), "-")
	minor, notWhole := strconv.ParseInt(digits, 10, 64)
	code, unknown := action.ParseCurrency(service.Text(currency))
	if notWhole != nil || unknown != nil {
		return nil
	}
	text := action.Money{Minor: minor, Currency: code}.Decimal()
	if negative {
		return "-" + text
	}
	return text
}
