package policy

import (
	"errors"
	"strings"
	"testing"
)

func TestMistakeInAServiceIsNamedWithItsFileAndLine(t *testing.T) {
	const (
		desk = "[service.desk]\nurl = 'https://desk.example'\nfile = 'desk.toml'\n"
		get  = "[tool.get]\nrequest = 'GET /a/{id}'\nargs.id = 'string'\n"
		post = "[tool.get]\nrequest = 'POST /a'\nargs.n = 'minor'\n"
	)
	mayGet := grantOf("a", "tool.call", "resource = 'desk/get'")
	for _, c := range []struct{ policy, file, want string }{
		{desk + mayGet, "\ufeff" + strings.ReplaceAll(get, "\n", "\r\n"), ""},
		{desk + "[included]\n'desk.toml' = ''", "", ""},
		{desk + "[included]\n'desk.toml' = ''", get, "differs from its text"},
		{desk, "", "p.toml:8: unreadable"},
		{desk, get + "kep = 'a'", `desk.toml:4: unknown key "kep"`},
		{desk, "secret = 'other'\n" + get, `desk.toml:1: unknown key "secret"`},
		{desk, strings.Replace(get, "args.id", "args.di", 1), "desk.toml:2: {id} has no value"},
		{desk, strings.Replace(get, "'string'", "'string?'", 1), "cannot be optional"},
		{desk, strings.Replace(get, "'string'", "'text'", 1), "must be one of"},
		{desk, strings.Replace(get, "/a/", "https://other.example/", 1), "a path below"},
		{desk, strings.Replace(get, "/a/{id}", "/a?{id}=1", 1), "no placeholder"},
		{desk, get + "headers.X-Id = '{id}'", "no placeholder"},
		{desk, get + "headers.authorization = 'a'", "goes in a [secret]"},
		{desk, get + "refused = [200]", "from 400 to 599"},
		{desk, get + "pages = { list = '.', parameter = 'page', most = 21 }", "at most 20"},
		{desk, post + "facts = { request = 'POST /a', keep = 'b' }", "must be GET"},
		{desk, post + "read_back = { request = 'GET /a', same = ['m'] }", `sends no "m"`},
		{desk, post + "send.n = 1", "goes nowhere"},
		{desk, post + "send.rate = 0.1", "in quotes"},
		{desk + mayGet, post, "needs amount and currency"},
		{desk + mayGet + "facts.status = 'a'", get, "keeps no fact"},
		{desk + strings.Replace(mayGet, "desk/get", "desk/got", 1), get, `the nearest is "get"`},
		{strings.Replace(desk, "https", "http", 1), get, "https URL"},
		{desk + "provider = 'stripe'", get, "remove url and secret"},
		{desk + "secret = 'key'", get, "there is no secret"},
	} {
		source, err := Include("p.toml", people+c.policy, func(string) (string, error) {
			if c.file == "" {
				return "", errors.New("unreadable")
			}
			return c.file, nil
		})
		if err == nil {
			_, err = Parse("p.toml", source, accounts)
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestCountNeverStandsInForAPersonWhoIsAlwaysNeeded(t *testing.T) {
	for _, keys := range []string{"action = 'plugin.enable'\nresource = 'a'\ndirs = '/a'", "action = 'message.send'\napproval = 'always'"} {
		_, err := Parse("p.toml", people+"[[grant]]\nid = 'a'\nsubject = 'support'\npurpose = 'help'\napprovers = 'oncall'\nunattended_calls_per_day = 1\n"+keys, accounts)
		if err == nil || !strings.Contains(err.Error(), "no unattended calls") {
			t.Error(err)
		}
	}
	attended := people + "[[grant]]\nid = 'a'\nsubject = 'support'\npurpose = 'help'\napprovers = 'oncall'\naction = 'message.send'\n"
	if allNarrow(parse(t, attended).Diff(parse(t, attended+"unattended_calls_per_day = 1"))) || !allNarrow(parse(t, attended).Diff(parse(t, attended+"calls_per_day = 1"))) {
		t.Error("a count that spares a person narrows, or a plain one does not")
	}
}
