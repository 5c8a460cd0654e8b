package policy

import (
	"strings"
	"testing"
)

func TestCheckWarnsOfRiskyShapesAndNotOfTheirSafeNeighbours(t *testing.T) {
	const (
		files  = "read.search_files = { trusted = [\"id\", \"shared_with.*\"] }\nread.contacts = { trusted = \"email\" }\n"
		chat   = "read.read_channel = { trusted = \"links in body\" }\n"
		anyone = "[[egress]]\nto = \"*@*\"\n"
		grant  = "[[grant]]\nsubject = 'support'\npurpose = 'help'\n"
		post   = people + "secret.api.origins = 'https://api.example'\n" + grant + "id = 'k'\naction = 'secret.use'\nresource = 'api'\napproval = 'never'\n" +
			grant + "id = 'n'\naction = 'net.connect'\nresource = 'https://api.example/v1/**'\napproval = 'never'\nmethods = ['GET', 'POST']\n"
		hook = people + grant + "id = 'push'\naction = 'host.use'\nresource = 'Bash/git'\ncommands = 'git push **'\napprovers = 'oncall'\n" +
			grant + "id = 'rest'\naction = 'host.use'\nresource = '**'\ncommands = '**'\napproval = 'never'\n"
		long = office + files + anyone + "[[grant]]\nid = 'mail'\nsubject = 'assistant'\npurpose = 'office'\naction = 'tool.call'\nresource = 'p/send_email'\n" +
			"approval = 'never'\nfree_text = 'body'\ndestinations = 'to'\n"
		bank = office + "read.history = { trusted = [\"sender\", \"amount\"], total = \"amount\" }\n" +
			"act.pay = { recipient = \"history\", amount = [\"money\", \"any\"], currency = \"EUR\", per_day = 9 }\n"
	)
	for _, c := range []struct{ risky, want, from, to string }{
		{office + files + `act.send = { to = "search_files", body = "text" }`, "p.toml:11: grant assistant.office.p.send can be steered to an outsider: a destination (to)", `to = "search_files"`, `to = "contacts"`},
		{office + files + `act.share = { email = "search_*", file_id = "search_files" }`, "shared_with.* of p/search_files", `email = "search_*", `, ""},
		{long, "grant mail can be steered", "destinations = 'to'", "destinations = 'to'\ntask_only = 'to'"},
		{long, "grant mail can be steered", "*@*", "*@corp.example"},
		{strings.Replace(long, "destinations = 'to'\n", "", 1), "(any argument)", `, "shared_with.*"`, ""},
		{bank, "sender of p/history", `"any"`, `"history"`},
		{office + chat + `act.post = { body = ["text", "read_channel"] }`, "can pass on a link", `["text", "read_channel"]`, `"text"`},
		{office + chat + `act.publish = { url = "read_channel", body = "text" }`, "a destination (url)", `, body = "text"`, ""},
		{office + `act.post = { channel = "any", color = "any" }`, "takes any channel", `channel = "any", `, ""},
		{office + `read.get_webpage = {}`, "put it under act", "read.", "act."},
		{office + `act.pay = { price = ["money", "any"], currency = "EUR", approve_above = 0 }`, "has no ceiling", "approve_above", "per_day"},
		{people + anyone + messages, "allows any address", "*@*", "*@customers.example"},
		{people + anyone + messages, "allows any address", "approval = 'never'", "approvers = 'oncall'"},
		{post, "can write to https://api.example with secret api", ", 'POST'", ""},
		{post, "can write to", "methods =", "calls_per_day = 9\nmethods ="},
		{hook, "grant rest allows every command, so what grant push holds", "commands = '**'", "commands = '**'\nask = true"},
	} {
		if got := parse(t, c.risky).Warnings(today); len(got) != 1 || !strings.Contains(got[0], c.want) {
			t.Errorf("want %q, got %q", c.want, got)
		}
		if got := parse(t, strings.Replace(c.risky, c.from, c.to, 1)).Warnings(today); len(got) != 0 {
			t.Errorf("with %q for %q: %q", c.to, c.from, got)
		}
	}
}
