//go:build linux

package desk

import (
	"fmt"
	"strings"
	"testing"

	"countersign/test/testbed"
)

// These servers only record. What they should get is taken from each vendor's documentation.
func TestGitHubAndSlackFilesMakeTheDocumentedRequests(t *testing.T) {
	t.Parallel()
	a := newAPI(t)
	b := testbed.New(t, testbed.People+grant("tool.call", "*/*"))
	for _, name := range []string{"github", "slack"} {
		copyIn(b, "../../examples/support/services/"+name+".toml", "etc/"+name+".toml")
		b.AppendTo(b.Policy, fmt.Sprintf("[service.%s]\nfile = \"%[1]s.toml\"\nurl = %q\n", name, a.URL))
	}
	b.Start()
	const repo, issue, seven = "/repos/shop/cart", "/repos/shop/cart/issues/7", `, "number": 7`
	thing := says(200, `{"id": 9, "number": 7, "state": "closed", "merged": true, "head": {"sha": "abc"}, "base": {"ref": "main"}}`)
	for _, route := range []string{"POST /issues", "POST /issues/7/comments", "POST /pulls", "GET /issues/7", "GET /issues/comments/9", "GET /pulls/7"} {
		a.on(strings.Replace(route, " ", " "+repo, 1), thing)
	}
	a.on("GET "+repo+"/issues", says(200, `[{"number": 7}]`), says(200, "[]"))
	a.on("GET "+issue+"/comments", says(200, "[]"))
	support := agent(b.Request)
	for _, c := range []struct {
		tool, args, effect string
		want               []string
	}{
		{"issues", `, "state": "all"`, "unconfirmed", []string{"GET " + repo + "/issues?per_page=30&state=all", "GET " + repo + "/issues?page=2&per_page=30&state=all"}},
		{"issue", seven, "unconfirmed", []string{"GET " + issue}},
		{"comments", seven, "unconfirmed", []string{"GET " + issue + "/comments?per_page=30"}},
		{"pull", seven, "unconfirmed", []string{"GET " + repo + "/pulls/7"}},
		{"open_issue", `, "title": "A"`, "confirmed", []string{"GET " + repo, "POST " + repo + `/issues {"title":"A"}`, "GET " + issue}},
		{"comment", seven + `, "body": "B"`, "confirmed", []string{"GET " + repo, "POST " + issue + `/comments {"body":"B"}`, "GET " + repo + "/issues/comments/9"}},
		{"close_issue", seven, "confirmed", []string{"GET " + issue, "PATCH " + issue + ` {"state":"closed"}`, "GET " + issue}},
		{"open_pull", `, "head": "fix", "base": "main", "title": "A"`, "confirmed", []string{"POST " + repo + `/pulls {"base":"main","head":"fix","title":"A"}`, "GET " + repo + "/pulls/7"}},
		{"merge_pull", seven + `, "sha": "abc"`, "confirmed", []string{"GET " + repo + "/pulls/7", "PUT " + repo + `/pulls/7/merge {"sha":"abc"}`, "GET " + repo + "/pulls/7"}},
	} {
		support.call("github/"+c.tool, `{"owner": "shop", "repo": "cart"`+c.args+"}").Want(0, `"effect":"`+c.effect)
		has(t, fmt.Sprint(a.got(c.want...)), "application/vnd.github+json", "2022-11-28")
	}

	a.on("GET /conversations.history", says(200, `{"ok": true, "messages": [{"ts": "1.1"}], "has_more": true, "response_metadata": {"next_cursor": "bm="}}`), says(200, `{"ok": true, "messages": [{"ts": "1.0"}]}`))
	a.on("POST /chat.postMessage", says(200, `{"ok": false, "error": "not_in_channel"}`))
	support.call("slack/history", `{"channel": "C1"}`).Want(0, `[{"ts":"1.1"},{"ts":"1.0"}]`)
	support.call("slack/post", `{"channel": "C1", "text": "<!channel>"}`).Want(0, `"is_error":true`, "not_in_channel")
	b.Run(testbed.Admin, "broker", "export", "--effects").Want(0, "slack/post: post to C1,,,,,,error,")
	a.got("GET /conversations.history?channel=C1&limit=15", "GET /conversations.history?channel=C1&cursor=bm%3D&limit=15",
		`POST /chat.postMessage {"blocks":[{"text":{"text":"\u003c!channel\u003e","type":"plain_text"},"type":"section"}],"channel":"C1","text":"A message from an agent","unfurl_links":false,"unfurl_media":false}`)
}

func TestImportedDraftIsAServiceThatWorks(t *testing.T) {
	t.Parallel()
	a := newAPI(t)
	b := testbed.New(t, testbed.People+grant("tool.call", "desk/*")+fmt.Sprintf("[service.desk]\nfile = \"desk.toml\"\nurl = %q\n", a.URL))
	copyIn(b, "testdata/openapi.yaml", "openapi.yaml")
	draft := func(flags ...string) testbed.Result {
		return b.Run(testbed.Stranger, "broker", append([]string{"service", "import", "openapi.yaml"}, flags...)...)
	}
	draft().Want(2, "--only")
	draft("--only", "createCredits").Want(1, `nearest is "createcredit"`)
	text := draft("--only", "createCredit,get /orders").Want(0, "Money?", "tags (REQUIRED)", `url = "https://desk.example/api"`).Stdout
	has(t, text, "!\n[tool.planted]", "!DELETE", "!args.id")
	b.Write("etc/desk.toml", text, testbed.Admin, 0o644)
	b.Start()

	support := agent(b.Request)
	support.call("desk/createCredit", `{"customer-id": "c1", "amount": 5, "origin_kind": "gift"}`).Want(0)
	support.call("desk/createCredit", `{"customer-id": "c1", "amount": 5, "origin_kind": "theft"}`).Want(4, "one of: gift, mistake")
	support.call("desk/GET_orders", `{"page_size": 2}`).Want(0)
	if h := a.got(`POST /customers/c1/credits {"amount":5,"origin":{"kind":"gift"}}`, "GET /orders?page%5Bsize%5D=2"); h[0].Get("Idempotency-Key") == "" {
		t.Fatal(h)
	}

	for text, want := range map[string]string{
		`{"swagger": "2.0", "paths": {"/a": {}}}`: "Swagger 2", "{": "not an OpenAPI document",
		`{"openapi": "3.0.0", "paths": {"/a": {"$ref": "` + a.URL + `/more"}}}`: "in one file",
	} {
		b.WriteFile("openapi.yaml", text, 0o644)
		draft("--only", "a").Want(1, want)
	}
	a.got()
}
