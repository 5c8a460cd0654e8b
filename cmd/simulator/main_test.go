package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"countersign/internal/cli"
)

func run(ctx context.Context, out io.Writer, args ...string) int {
	root := newRoot()
	root.SetContext(ctx)
	root.SetOut(out)
	root.SetErr(io.Discard)
	return cli.Run(root, args)
}

func TestCommandsShowWhatReachedTheServers(t *testing.T) {
	pr, pw := io.Pipe()
	go func() {
		run(t.Context(), pw, "serve", "--twilio=127.0.0.1:0", "--stripe=127.0.0.1:0", "--smtp=127.0.0.1:0", "--charge=ch_9=12.50:USD")
		_ = pw.Close()
	}()
	var ready map[string]string
	if err := json.NewDecoder(pr).Decode(&ready); err != nil {
		t.Fatal(err)
	}
	post := func(path, body string, want int) {
		t.Helper()
		url := strings.Replace(ready["twilio_url"], "//", "//"+ready["twilio_account_sid"]+":"+ready["twilio_auth_token"]+"@", 1)
		resp, err := http.Post(url+path, "application/x-www-form-urlencoded", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
		if resp.StatusCode != want {
			t.Fatalf("%s answered %d, want %d", path, resp.StatusCode, want)
		}
	}
	expect := func(exit int, pattern string, args ...string) {
		t.Helper()
		var out strings.Builder
		if got := run(t.Context(), &out, append(args, "--url", ready["stripe_url"])...); got != exit || !regexp.MustCompile(pattern).MatchString(out.String()) {
			t.Fatalf("%v exited %d with %q, want %d and %s", args, got, out.String(), exit, pattern)
		}
	}
	start := "/v2/Services/" + ready["twilio_verify_service"] + "/Verifications"
	post("/_sim/faults", `{"kind":"typo"}`, 400)
	post("/_sim/faults", `{"kind":"refuse"}`, 204)
	post(start, "To=%2B15555550100&Channel=sms", 429)
	expect(1, `^$`, "phone", "--code")
	post(start, "To=%2B15555550100&Channel=sms", 201)
	post("/2010-04-01/Accounts/"+ready["twilio_account_sid"]+"/Messages.json", "To=%2B15555550100&From=%2B15555550199&Body=a%1B[2J%0Ab", 201)
	expect(0, `^\d{6}\n$`, "phone", "+15555550100", "--code")
	expect(0, `^.*code is: \d{6}\n[^\x1b\n]*2J.*b\n$`, "phone")
	expect(0, `^$`, "phone", "+15555550101")
	post("/_sim/rule", `{"rule":"typo"}`, 400)
	post("/_sim/rule", `{"rule":"require_approval"}`, 204)
	post("/_sim/reviews", `{"answer":"approve"}`, 400) // Nothing is held.
	post("/_sim/charges", `{"id":"ch_10","amount":100,"currency":"usd","transfer_data":{"destination":"acct_1"}}`, 204)
	expect(0, `"id":"ch_10".*"transfer_data":\{"destination":"acct_1"`, "received", "--json")
	post("/_sim/refunds", `{"charge":"ch_9","amount":250}`, 204)
	expect(0, `^\{"charges":\[\{"id":"ch_9".*"amount":1250,.*"amount_refunded":250,`, "received", "--json")
}
