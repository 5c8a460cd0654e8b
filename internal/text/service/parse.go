package service

import (
	"cmp"
	"fmt"
	"maps"
	"net/textproto"
	"slices"
	"strings"
	"time"
	"unicode"

	"countersign/internal/text/lazy"
	"countersign/internal/text/origin"
	"countersign/internal/text/tomlfile"
)

var (
	// ValidName matches the name of a tool or of an argument.
	ValidName  = lazy.Regexp(`^[A-Za-z][A-Za-z0-9_-]{0,63}$`)
	headerName = lazy.Regexp(`^[A-Za-z0-9-]+$`)
	ownHeaders = []string{"Authorization", "Content-Length", "Content-Type", "Cookie", "Host", "Transfer-Encoding"}
)

// Read adds to a service what a table says of its API: the service's own table, or the top of its file.
// It calls each for every tool.
func (s *Service) Read(t *tomlfile.Table, each func(name string, t *tomlfile.Table)) {
	if text := t.String("url"); text != "" {
		if u, err := origin.Parse(text); err != nil || u.Query != "" || u.Scheme != "https" && !u.Loopback() {
			t.Errorf("url", `url must be an https URL with no query, such as "https://desk.example/api"`)
		} else {
			s.URL = strings.TrimSuffix(u.String(), "/")
		}
	}
	defaults := Tool{IdempotencyFor: time.Hour, Reply: Reply{Refused: []int{400, 401, 403, 404, 405, 422, 429}}}
	defaults.readShared(t)
	t.Named("tool", func(name string, table *tomlfile.Table) {
		if !ValidName().MatchString(name) || s.Tools[name] != nil {
			table.Errorf("", "%.70q cannot name a tool: use a letter, then up to 63 letters, digits, _ and -, and no name that the service's file has", name)
		}
		tool := defaults
		tool.readShared(table)
		tool.read(table)
		s.Tools[name] = &tool
		each(name, table)
	})
}

// readShared reads the keys that a service can set for all its tools.
func (tool *Tool) readShared(t *tomlfile.Table) {
	if body := t.Choice("body", "json", "form"); body != "" {
		tool.Form = body == "form"
	}
	header := map[string]string{}
	maps.Copy(header, tool.Header)
	for name, value := range texts(t, "headers") {
		header[checkHeader(t, "headers", name)] = value
		if strings.ContainsFunc(value, unicode.IsControl) || Template(value).Names() != nil {
			t.Errorf("headers", "the header %.70s must be one line, with no placeholder", name)
		}
	}
	tool.Header = header
	if name := t.String("idempotency_header"); name != "" {
		tool.Idempotency = checkHeader(t, "idempotency_header", name)
	}
	tool.IdempotencyFor = t.Duration("idempotency_for", tool.IdempotencyFor)
	if t.Get("refused") != nil {
		tool.Reply.Refused = statuses(t, "refused")
	}
	if fields := texts(t, "deferred"); fields != nil {
		tool.Reply.Deferred = fields
	}
	if fields := texts(t, "success"); fields != nil {
		tool.Reply.Success = fields
	}
}

func checkHeader(t *tomlfile.Table, key, name string) string {
	name = textproto.CanonicalMIMEHeaderKey(name)
	if !headerName().MatchString(name) || slices.Contains(ownHeaders, name) {
		t.Errorf(key, "%.70q is not a header that a service can set; a credential goes in a [secret]", name)
	}
	return name
}

func statuses(t *tomlfile.Table, key string) (all []int) {
	list, ok := t.Get(key).([]any)
	for _, item := range list {
		status, _ := item.(int64)
		ok = ok && status >= 400 && status <= 599
		all = append(all, int(status))
	}
	if !ok {
		t.Errorf(key, "%s must be a list of statuses from 400 to 599, such as [400, 404]", key)
	}
	return all
}

// leaves returns the plain values in a table, by path.
func leaves(path string, value any) map[string]any {
	table, ok := value.(map[string]any)
	if !ok {
		return map[string]any{path: value}
	}
	all := map[string]any{}
	for key, item := range table {
		maps.Copy(all, leaves(strings.TrimPrefix(path+"."+key, "."), item))
	}
	return all
}

// texts returns the values of a table as text, by path, or nil.
func texts(t *tomlfile.Table, key string) map[string]string {
	table, ok := t.Get(key).(map[string]any)
	if !ok {
		if t.Has(key) {
			t.Errorf(key, `%s must be a table, such as { name = "value" }`, key)
		}
		return nil
	}
	all := map[string]string{}
	for path, value := range leaves("", table) {
		all[path] = fmt.Sprint(value)
	}
	return all
}

func (tool *Tool) read(t *tomlfile.Table) {
	t.Require("request")
	tool.Description, tool.Args = t.String("description"), readArgs(t.Table("args"))
	r := reader{Tool: tool, placed: map[string]bool{}}
	tool.Request = r.endpoint(t, "GET", "POST", "PUT", "PATCH", "DELETE")
	tool.Send = r.send(t)
	for _, name := range slices.Sorted(maps.Keys(tool.Args)) {
		tool.Priced = tool.Priced || tool.Args[name].Type == Minor
		if r.placed[name] {
			continue
		}
		if tool.Send[name] != nil {
			t.Errorf("send", "send has a field %s, so the argument of that name goes nowhere; write {%[1]s} where it belongs", name)
		}
		tool.Send[name] = Template("{" + name + "}")
	}

	tool.Reply.ID = "id"
	tool.Reply.Keep, tool.Reply.Minor, tool.Reply.Pages = t.Strings("keep"), t.Strings("minor_units"), readPages(t.Table("pages"))
	if facts := t.Table("facts"); facts != nil {
		facts.Require("request", "keep")
		tool.Facts = &Facts{Request: r.endpoint(facts, "GET"), Keep: facts.Strings("keep")}
	}
	if back := t.Table("read_back"); back != nil {
		r.readBack(back)
	}
	r.facts = tool.Facts != nil
	tool.Summary = r.template(t, "summary", t.String("summary"))
	if tool.Reads() && tool.ReadBack != nil || !tool.Reads() && tool.Reply.Pages != nil {
		t.Errorf("request", "only a GET can have pages, and it has no effect for read_back to check")
	}
}

func readArgs(t *tomlfile.Table) map[string]Arg {
	args := map[string]Arg{}
	if t == nil {
		return args
	}
	for _, name := range t.Keys() {
		var a Arg
		if _, long := t.Get(name).(map[string]any); long {
			a = readArg(t.Table(name))
		} else {
			a.Type = t.String(name)
		}
		a.Type, a.Optional = strings.CutSuffix(strings.ToLower(a.Type), "?")
		switch {
		case !ValidName().MatchString(name):
			t.Errorf(name, "%.70q cannot name an argument: use a letter, then letters, digits, _ and -; send gives it any name at the API", name)
		case !slices.Contains(types, a.Type):
			t.Errorf(name, "the type of %s must be one of %s, with ? after it if it is optional", name, strings.Join(types, ", "))
		case a.Type != "string" && len(a.Enum)+len(a.Prefix) > 0, (a.Type == "string" || a.Type == "boolean") && cmp.Or(a.Min, a.Max) != nil:
			t.Errorf(name, "enum and prefix are for a string, and min and max for a number")
		}
		args[name] = a
	}
	return args
}

func readArg(t *tomlfile.Table) Arg {
	bound := func(key string) *int64 {
		if t.Get(key) == nil {
			return nil
		}
		return new(t.Int(key, -1e18, 0))
	}
	return Arg{
		Type: cmp.Or(t.String("type"), "string"), Description: t.String("description"),
		Enum: t.Strings("enum"), Prefix: t.Strings("prefix"), Min: bound("min"), Max: bound("max"),
	}
}

// maxPages is the most that one call can fetch.
const maxPages = 20

func readPages(t *tomlfile.Table) *Pages {
	if t == nil {
		return nil
	}
	t.Require("list", "parameter")
	p := &Pages{List: t.String("list"), Parameter: t.String("parameter"), Cursor: t.String("cursor"), More: t.String("more"), Most: int(t.Int("most", 1, 3))}
	if p.Most > maxPages {
		t.Errorf("most", "one call fetches at most %d pages", maxPages)
	}
	return p
}
