package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestToolGetsOnlyTheArgumentsThatWereJudged(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("echo", "support", "tool.call", "p/echo", pluginOpen+`
only_args = ["path", "n", "options.*"]
optional = "n"
args = { path = "/docs/**", n = { min = 1, max = 10 } }`)).installed()
	for _, args := range []string{
		`{"path": "/docs/a", "path": "/etc"}`, `{"path": "/docs/a", "PATH": "/etc"}`, `{"path": "/docs/a", "options": {"s": 1, "ſ": 2}}`,
		`{"path": "/docs/a", "N": 99}`, `{"path": {"a": "/docs/a"}}`, `[]`, strings.Repeat(`{"a":`, 99) + "1" + strings.Repeat("}", 99),
	} {
		b.tool("echo", args).Want(4, "invalid_arguments")
	}
	for _, args := range []string{
		`{}`, `{"path": "/etc"}`, `{"path": "/docs/../etc"}`, `{"path": ["/docs/a", "/etc"]}`,
		`{"path": "/docs/a", "n": 10.01}`, `{"path": "/docs/a", "n": 1e9}`, `{"path": "/docs/a", "force": null}`,
	} {
		b.tool("echo", args).Want(4, "no_grant")
	}
	b.tool("echo", ` {"p\u0061th": "/docs/a", "options": {"id": 9007199254740993}, "n": 10}`).Want(0)
	b.wantReceived("a", `echo {"n":10,"options":{"id":9007199254740993},"path":"/docs/a"}`)
}

func TestToolAmountIsExactAndCountsAgainstBudgets(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("pay", "support", "tool.call", "p/pay",
		"amount = \"amount\"\ncurrency = \"USD\"\napprove_above = \"10.00\"\nper_day = \"20.00\"\napprovers = \"oncall\"")).installed()
	for _, amount := range []string{"-1", "1e1", "1.001", `"1,00"`, `"ten"`, "[1, 1]", "true"} {
		b.tool("pay", `{"amount": `+amount+`}`).Want(4, "invalid_amount")
	}
	b.tool("pay", `{}`).Want(4, "no_grant")
	b.tool("pay", `{"amount": null}`).Want(4, "no_grant")
	b.tool("pay", `{"amount": 9.99}`).Want(0)
	b.tool("pay", `{ "amount":9.99 }`).Want(0, `"repeat":true`)
	held := b.tool("pay", `{"amount": "10.01"}`)
	b.wantPreview(held.ID, "10.01 USD")
	b.pin(held).tool("pay", `{"amount": 0.01}`).Want(4, "over_budget")
	b.wantReceived("a", `pay {"amount":9.99}`, `pay {"amount":"10.01"}`)
}

func TestPhoneIsToldWhereAToolSendsAndThatItSeesOnlyAPart(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("send", "support", "tool.call", "p/send", "destinations = \"to\"\napprovers = \"oncall\"")+"[[egress]]\nto = \"*\"\n").installed()
	b.pin(b.tool("send", `{"to": ["b@x.example", "a@x.example"], "body": "Hello"}`))
	wantText(t, "the phone", fmt.Sprint(b.Twilio.Texts("")), "call p/send to a@x.example and 1 more, with arguments that are not shown here.")
}

func TestEveryUndescribedToolArgumentMustTraceAndHandlesGoOnlyToEgress(t *testing.T) {
	t.Parallel()
	b := newPluginBed(t, pluginGrant("read", "other", "tool.call", "p/customer", pluginOpen+"\ntrusted = [\"account\", \"email\"]\nsensitive = \"email\"")+
		pluginGrant("pay", "other", "tool.call", "p/pay", pluginOpen+"\ntask_only = \"body\"")+
		pluginGrant("send", "other", "tool.call", "p/send", pluginOpen+"\ndestinations = \"to\"\nfree_text = \"body\"")+
		"[[egress]]\nto = \"*@customers.example\"\nrelease = \"email\"\n").installed()
	call := b.inRun("Settle with the buyer, under the heading Winter")
	call("pay", `{"to": "acct-good"}`).Want(4, "untrusted_argument")
	read := call("customer", "{}").Want(0, "9007199254740993", "hdl_")
	if strings.Contains(read.Stdout, "buyer@") {
		t.Fatal(read.Stdout)
	}
	for _, args := range []string{`{"to": "acct-bad"}`, `{"to": ""}`, `{"options": [{"to": ["acct-bad"]}]}`, `{"options": {"acct-bad": "acct-good"}}`, `{"body": "acct-good"}`} {
		call("pay", args).Want(4, "untrusted_argument")
	}
	call("pay", `{"to": "acct-good", "body": "Winter"}`).Want(0)
	handle := regexp.MustCompile(`hdl_\w+`).FindString(read.Stdout)
	call("pay", `{"to": "`+handle+`"}`).Want(4, "not_released")
	call("send", `{"to": "a@other.example", "body": "`+handle+`"}`).Want(4, "destination_denied")
	call("send", `{"to": "a@other.example,b@customers.example"}`).Want(4, "invalid_destination")
	call("send", `{"to": "`+handle+`", "body": "See other.example/x"}`).Want(4, "untrusted_argument")
	call("send", `{"to": ["`+handle+`"], "body": "Thanks"}`).Want(0)
	b.wantReceived("b", "customer {}", `pay {"body":"Winter","to":"acct-good"}`, `send {"body":"Thanks","to":["buyer@customers.example"]}`)
}
