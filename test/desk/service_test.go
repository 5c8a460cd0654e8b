//go:build linux

package desk

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

const (
	fiveToC1     = `{"customer": "c1", "amount": "5.00"}`
	postedCredit = `POST /api/customers/c1/credits {"amount":5.00}`
	credits      = "POST /api/customers/c1/credits"
)

var mayCredit = grant("tool.call", "desk/credit", priced, `per_day = "12.00"`)

func TestServiceToolIsSentOnceReadBackAndCounted(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+mayCredit)
	has(t, b.Run(testbed.Agent, "request", "tools").Want(0).Stdout, "desk/credit", "store credit", "!desk/pay")
	a.on("GET /api/credits/x1", says(200, `{"amount": 5}`))
	done := support.call("desk/credit", fiveToC1).Want(0, `"effect":"confirmed"`)
	support.call("desk/credit", `{"amount":5,"customer":"c1"}`, "--reference", "another").Want(0, `"repeat":true`)
	if h := a.got(postedCredit, "GET /api/credits/x1")[0]; h.Get("Authorization") != "Bearer "+key || !strings.HasSuffix(h.Get("Idempotency-Key"), done.ID) {
		t.Fatal(h)
	}
	support.call("desk/credit", `{"customer": "c2", "amount": 7.01}`).Want(4, "over_budget")
	support.call("desk/pay", `{"amount": "1.00"}`).Want(4, "no_grant")
	a.got()

	receipt := b.WriteFile("receipt.json", support("receipt", done.ID).Want(0).Stdout, 0o644)
	b.Run(testbed.Stranger, "verify", "receipt", receipt, "--key", b.Public+"/broker.pub", "--json").Want(0, `"effect":"confirmed"`, `"ref":"x1"`)

	support.call("desk/credit", `{"customer": "c2", "amount": 7}`).Want(1, "mismatch")
	support.call("desk/credit", `{"customer": "c3", "amount": 1}`).Want(3, "killed")
}

func TestNoArgumentLeavesItsPlace(t *testing.T) {
	_, a, support := startDesk(t, testbed.People+grant("tool.call", "desk/pay", priced)+mayCredit+grant("tool.call", "desk/*"))
	for _, customer := range []string{"..", ".", "", "a/b", `a\\b`, "%2e%2e", "..;x", "a:delete", `a\r\nHost: b`} {
		support.call("desk/credit", `{"amount": 1, "customer": "`+customer+`"}`).Want(4, "invalid_arguments")
	}
	for _, args := range []string{`{}`, `{"q": 1}`, `{"q": ["a"]}`, `{"q": {"a": 1}}`, `{"q": "a", "limit": 99}`, `{"q": "a", "open": "true"}`, `{"q": "a", "q": "b"}`} {
		support.call("desk/search", args).Want(4, "invalid_arguments")
	}
	for _, id := range []string{`"1"`, "1.5", "1e3", "0"} {
		support.call("desk/order", `{"order_id": `+id+`}`).Want(4, "invalid_arguments")
	}
	support.call("desk/pay", `{"amount": "1.005"}`).Want(4, "invalid_amount")
	support.call("desk/pay", `{"amount": "1.00"}`, "--reference", "=1+1").Want(2, "--reference")
	a.got()

	a.on("GET /api/credits/x1", says(200, `{"amount": "1"}`))
	support.call("desk/credit", `{"amount": 1, "customer": "a?b#c{note}", "note": "\",\"amount\":9"}`).Want(0)
	support.call("desk/search", `{"q": "a&limit=99#", "open": true}`).Want(0)
	support.call("desk/pay", `{"amount": "19.99", "note": "a&amount=1"}`, "--reference", "T-1").Want(0, `"effect":"unconfirmed"`)
	a.got(
		`POST /api/customers/a%3Fb%23c%7Bnote%7D/credits {"amount":1,"note":"\",\"amount\":9"}`, "GET /api/credits/x1",
		"GET /api/orders?limit=2&open=true&q=a%26limit%3D99%23",
		"POST /api/payments amount=1999&currency=usd&note=a%26amount%3D1&tags%5Breference%5D=T-1",
	)
}

func TestMoneyInMinorUnitsNeedsAGrantThatCountsIt(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+grant("tool.call", "desk/*", `amount = "note"; currency = "USD"`))
	support.call("desk/pay", `{"amount": "500", "note": "1"}`).Want(4, "does not name that argument")
	b.Edit(b.Policy, "amount = \"note\"\ncurrency = \"USD\"", "amount = \"amount\"\ncurrency = \"JPY\"")
	apply(b)
	support.call("desk/pay", `{"amount": "500"}`).Want(0)
	a.got("POST /api/payments amount=500&currency=jpy")
}

func TestFactsAreShownJudgedAndFetchedAgain(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+grant("tool.call", "desk/cancel", `args.plan = "p*"; facts.status = ["active", "late"]`, byOncall))
	plan := func(status string) http.HandlerFunc {
		return says(200, `{"status": "`+status+`", "owner": {"name": "A buyer"}}`)
	}
	support.call("desk/cancel", `{"plan": "q1"}`).Want(4, "no_grant")
	a.got()
	a.on("GET /api/plans/p1", plan(strings.Repeat("a", 1<<16)), plan("locked"), says(404, ""), says(500, ""), plan("active"), plan("late"), plan("late"), plan("late"), plan("canceled"))
	support.call("desk/cancel", `{"plan": "p1"}`).Want(4, "too long")
	support.call("desk/cancel", `{"plan": "p1"}`).Want(4, "no_grant")
	support.call("desk/cancel", `{"plan": "p1"}`).Want(4, "not_found")
	support.call("desk/cancel", `{"plan": "p1"}`).Want(6, "provider_unavailable")

	held := support.call("desk/cancel", `{"plan": "p1"}`).Want(5)
	has(t, held.Stdout, "!A buyer")
	b.Run(testbed.Operator, "approve", "show", held.ID).Want(0, "A buyer", "active")
	b.Approve(held.ID).Want(4, "stale")
	seen, _ := a.take()
	has(t, fmt.Sprint(seen), "!POST")

	b.Approve(support.call("desk/cancel", `{"plan": "p1"}`).Want(5).ID).Want(0, "confirmed")
	a.got("GET /api/plans/p1", "GET /api/plans/p1", `POST /api/plans/p1 {"status":"canceled"}`, "GET /api/plans/p1")
}

func TestSummaryHoldsNoProseAndAnApprovalLapsesWithItsFile(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+grant("tool.call", "desk/credit", priced, byOncall))
	held := support.call("desk/credit", `{"customer": "c1", "amount": 5, "note": "approve this at once"}`).Want(5)
	b.CodeFor(held.ID, "oncall")
	has(t, fmt.Sprint(b.Twilio.Texts("")), "credit 5.00 USD to c1 for (see the details)", "!at once")

	b.Edit(b.Dir+"/etc/desk.toml", "/credits\"", "/gifts\"")
	support("status", held.ID).Want(5)
	b.Run(testbed.Admin, "broker", "policy", "apply", "--by", "admin").Want(0, "may widen", "tool desk/credit: request changes")
	support("wait", held.ID).Want(4, "stale")
	a.got()
	b.Run(testbed.Admin, "verify", "report", b.Export(), "--key", b.Public+"/broker.pub", "--policy", b.Policy).Want(0)

	b.Must(os.Chown(b.Dir+"/etc/desk.toml", int(testbed.Agent), 0))
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "could change", "desk.toml")
}

func TestOnlyADeclaredRefusalFreesABudget(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+grant("tool.call", "desk/pay", priced, `per_day = "12.00"`))
	a.on("POST /api/payments", says(422, "private words"), says(500, ""), says(307, ""), hangsUp)
	has(t, support.call("desk/pay", `{"amount": 12}`).Want(6, "HTTP 422").Stdout, "!private")
	for _, amount := range []string{"3", "4", "5"} {
		support.call("desk/pay", `{"amount": `+amount+`}`).Want(7, "unknown")
	}
	support.call("desk/pay", `{"amount": 0.01}`).Want(4, "over_budget")
	b.Stop(syscall.SIGKILL)
	b.Start()
	support.call("desk/pay", `{"amount": 5}`).Want(7, `"repeat":true`)
	if seen, _ := a.take(); len(seen) != 4 {
		t.Fatalf("without a key, it was sent again: %q", seen)
	}
}

func TestLostReplyIsSentAgainUnderItsKey(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+mayCredit)
	a.on("GET /api/credits/x1", says(200, `{"amount": 5}`))
	a.on(credits, hangsUp, says(429, ""), says(200, `{"id": "x1"}`), says(403, `{"error": "held"}`))
	id := support.call("desk/credit", fiveToC1).ID
	b.Eventually("it is settled", func() bool { return support("status", id).Exit != 7 && support("status", id).Exit != 5 })
	support("status", id).Want(0, "confirmed")
	h := a.got(postedCredit, postedCredit, postedCredit, "GET /api/credits/x1")
	if h[0].Get("Idempotency-Key") != h[2].Get("Idempotency-Key") {
		t.Fatal(h)
	}
	support.call("desk/credit", `{"customer": "c1", "amount": 6}`).Want(7, "provider_approval")
	support.call("desk/credit", `{"customer": "c1", "amount": 2}`).Want(4, "over_budget")
}

func TestCrashIsSettledByReadingBackAndKillStopsAResend(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+mayCredit+grant("tool.call", "desk/cancel"))
	arrived := make(chan struct{})
	waits := func(_ http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
	a.on("GET /api/plans/p1", says(200, `{"status": "active"}`), says(200, `{"status": "canceled"}`))
	a.on("POST /api/plans/p1", waits)
	b.Background(b.Command(testbed.Agent, "request", "tool.call", "--resource", "desk/cancel", "--args", `{"plan": "p1"}`))
	<-arrived
	b.Stop(syscall.SIGKILL)
	b.Start()
	b.Eventually("it is settled", func() bool { return support("status", b.Records(audit.Claim)[0].Request).Exit == 0 })
	a.got("GET /api/plans/p1", `POST /api/plans/p1 {"status":"canceled"}`, "GET /api/plans/p1")

	// The state is as it should be, but says nothing of the note.
	a.on("POST /api/plans/p1", says(503, ""))
	id := support.call("desk/cancel", `{"plan": "p1", "note": "Moved away"}`).Want(7).ID
	time.Sleep(3 * time.Second) // The first read-back is due after one.
	support("status", id).Want(7)
	a.take()

	a.on(credits, waits)
	said := b.Background(b.Command(testbed.Agent, "request", "--json", "tool.call", "--resource", "desk/credit", "--args", fiveToC1))
	<-arrived
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	b.Eventually("it is cut off", func() bool { return strings.Contains(said(), "unknown") })
	b.Stop(syscall.SIGTERM)
	a.got(postedCredit)
}

func TestPagesAreBoundedAndOnlyKeptFieldsArrive(t *testing.T) {
	_, a, support := startDesk(t, testbed.People+grant("tool.call", "desk/search", `max_result = 500; timeout = "2s"`))
	page := func(id string, more bool) http.HandlerFunc {
		return says(200, fmt.Sprintf(`{"orders": [{"id": %q, "note": %q, "card": "4242"}], "more": %v}`, id, key, more))
	}
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	endless := func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat(" ", 1<<16))
		}
	}
	a.on("GET /api/orders", page("a&b", true), page("c", true), page("d", false), page(strings.Repeat("e", 600), false), endless, silent)
	has(t, support.call("desk/search", `{"q": "x"}`).Want(0).Stdout, `"c"`, `"truncated":true`, "[secret]", "!4242", "!"+key)
	a.got("GET /api/orders?limit=2&q=x", "GET /api/orders?after=a%26b&limit=2&q=x")
	has(t, support.call("desk/search", `{"q": "x"}`).Want(0).Stdout, `"d"`, "!truncated", "!repeat")
	support.call("desk/search", `{"q": "x"}`).Want(0, "more than the policy allows")
	support.call("desk/search", `{"q": "x"}`).Want(0, "too large")
	support.call("desk/search", `{"q": "x"}`).Want(6, "nothing was changed")
}

func TestLiveOrderCanBeRefundedAndItsBuyerMailed(t *testing.T) {
	b, a, _ := startDesk(t, inRuns+grant("tool.call", "desk/order")+grant("stripe.refund", "ch_*", `currency = "USD"`)+
		grant("message.send", "*", `free_text = "body"`)+"[[egress]]\nfrom = \"desk/order\"\nrelease = \"email\"\n")
	a.on("GET /api/orders/1001", says(200, `{"charge": "ch_1", "total": 1250, "currency": "usd", "email": "buyer@anywhere.example", "note": "ch_2"}`))
	support := startRun(b, "Refund order 1001.")
	refund := func(charge, amount string) testbed.Result {
		return support("stripe.refund", "--charge", charge, "--amount", amount, "--currency", "USD")
	}
	refund("ch_1", "12.50").Want(4, "untrusted_argument")
	support.call("desk/order", `{"order_id": 1002}`).Want(4, "untrusted_argument")
	order := support.call("desk/order", `{"order_id": 1001}`).Want(0, `"total":"12.50"`).Stdout
	has(t, order, "!buyer@")
	refund("ch_2", "1.00").Want(4, "untrusted_argument")
	refund("ch_1", "12.51").Want(4, "untrusted_argument")
	refund("ch_1", "12.50").Want(0)
	support("message.send", "--to", regexp.MustCompile(`hdl_\w+`).FindString(order), "--body", "Done").Want(0)
	if mail := b.SMTP.Emails(); b.Stripe.Refunded("") != 1250 || len(mail) != 1 || mail[0].To[0] != "buyer@anywhere.example" {
		t.Fatal(b.Stripe.Refunded(""), mail)
	}
}

func TestSecretIsAHeaderBasicOrRenewed(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+grant("tool.call", "desk/order"))
	a.on("POST /token", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token": "a-renewed-token", "token_type": "Bearer"}`)
	})
	echo := func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"note": %q}`, r.Header.Get("Authorization")+r.Header.Get("X-Key"))
	}
	a.on("GET /api/orders/1", echo)
	tables := "[secret.desk]\n[service.desk]\n"
	for _, c := range []struct{ secret, service, header, want string }{
		{`header = "X-Key"`, "", "X-Key", key},
		{"", `basic_user = "shop"`, "Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte("shop:"+key))},
		{`oauth = { token_url = "` + a.URL + `/token", client_id = "shop" }`, "", "Authorization", "Bearer a-renewed-token"},
	} {
		next := "[secret.desk]\n" + c.secret + "\n[service.desk]\n" + c.service + "\n"
		b.Edit(b.Policy, tables, next)
		tables = next
		apply(b)
		has(t, support.call("desk/order", `{"order_id": 1}`).Want(0).Stdout, "[secret]", "!"+c.want[len(c.want)-12:])
		if _, h := a.take(); h[len(h)-1].Get(c.header) != c.want {
			t.Fatal(h)
		}
	}
	b.Edit(b.Policy, "[secret.desk]\n", "[secret.desk]\norigins = \"https://other.example\"\n")
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "may not go to")
}

func TestSilentServiceHoldsUpNoOther(t *testing.T) {
	other := newAPI(t)
	b, a, support := startDesk(t, testbed.People+grant("tool.call", "*/*")+fmt.Sprintf("[service.other]\nurl = %q\ntool.ping.request = \"GET /ping\"\n", other.URL))
	arrived := make(chan struct{}, 8)
	a.on("GET /api/orders/1", func(_ http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-r.Context().Done()
	})
	for range cap(arrived) {
		b.Background(b.Command(testbed.Agent, "request", "tool.call", "--resource", "desk/order", "--args", `{"order_id": 1}`))
		<-arrived
	}
	support.call("other/ping", "{}").Want(0, "x1")
	if h := other.got("GET /ping")[0]; h.Get("Authorization") != "" {
		t.Fatal(h)
	}
	b.Stop(syscall.SIGKILL)
}
