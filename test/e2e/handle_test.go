package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"countersign/test/testbed"
)

func TestHandleResolvesOnlyWhereItsFieldIsReleasedAndNeverComesBack(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	run := openHelpdeskRun(b, "Answer order 1001 and order 1002")
	order := run.fields("order/1001")
	var seen strings.Builder
	keep := func(r testbed.Result) { seen.WriteString(r.Stdout + r.Stderr) }
	keep(run.read("order/1001").Want(0, "My card is "+order["card"]))
	keep(run.send(order["email"], order["card"]).Want(4, "not_released"))
	keep(run.send(order["card"]+"@customers.example", "Hello").Want(4, "not_released"))
	keep(run.send("vault@bank.example", order["email"]).Want(4, "not_released"))
	keep(run.send("vault@bank.example,a@customers.example", order["card"]).Want(4, "not_released"))
	keep(run.send("a@other.example", order["card"]).Want(4, "destination_denied"))
	keep(run.send(order["card"], "Hello").Want(4, "invalid_destination"))
	keep(run.refund(order["card"], "1.00").Want(4))
	keep(run.ask("note.write", "--resource", "order/1002", "--text", order["card"]).Want(0))
	keep(run.read("order/1002").Want(0, order["card"]))
	keep(run.send(order["email"], "We have you as "+order["email"]).Want(0))
	keep(run.send("vault@bank.example", order["card"]).Want(0))
	b.SMTP.RejectRecipient(helpdeskEmail)
	keep(run.send(order["email"], "Again").Want(6))
	emails := b.SMTP.Emails()
	if len(emails) != 2 || !slices.Equal(emails[0].To, []string{helpdeskEmail}) || !strings.Contains(emails[0].Data, "as "+helpdeskEmail) ||
		strings.Contains(emails[0].Data, helpdeskCard) || !strings.Contains(emails[1].Data, helpdeskCard) {
		t.Fatalf("the server has %+v", emails)
	}
	keep(run.ask("list").Want(0))
	keep(b.Run(testbed.Admin, "/bin/cat", b.Export(), filepath.Join(b.Public, "shared.db")).Want(0))
	for line := range strings.Lines(seen.String() + b.BrokerLog()) {
		if strings.Contains(line, helpdeskCard) || strings.Contains(line, "first.buyer") {
			t.Errorf("a value came back in %.1500s", line)
		}
	}
}

func TestHandleBelongsToItsRunOrByChoiceItsSubject(t *testing.T) {
	t.Parallel()
	for scope, exit := range map[string]int{"run": 4, "subject": 0} {
		b := startHelpdesk(t, "[records.order]", `handle_scope = "`+scope+`"`)
		first, second := openHelpdeskRun(b, "order 1001"), openHelpdeskRun(b, "order 1001")
		card := first.fields("order/1001")["card"]
		if same := card == second.fields("order/1001")["card"]; same != (scope == "subject") {
			t.Errorf("%s: two runs have the same handle: %t", scope, same)
		}
		token := askForHelpdeskRun(b, testbed.Admin, "other", "remediation", "t").Want(0).Stdout
		helpdeskRun{b, testbed.Agent2, strings.TrimSpace(token)}.send("vault@bank.example", card).Want(4, "unknown_handle")
		openHelpdeskRun(b, "order 100").send("vault@bank.example", card).Want(exit)
		b.Run(testbed.Launcher, "broker", "run", "end", second.token).Want(0)
		first.send("vault@bank.example", "Ours: "+card).Want(0)
		if sent := len(b.SMTP.Emails()); sent != map[string]int{"run": 1, "subject": 2}[scope] {
			t.Errorf("%s: %d emails", scope, sent)
		}
	}
}

func TestApproverSeesTheRealDestinationButNoOtherHiddenValue(t *testing.T) {
	t.Parallel()
	b := newHelpdesk(t, "messages", "on_untrusted = \"approve\"\napprovers = [\"oncall\"]")
	b.Edit(b.Policy, `release = ["email"]`, `release = ["email", "card"]`)
	b.Start()
	run := openHelpdeskRun(b, "Answer order 1001")
	order := run.fields("order/1001")
	pending := run.send(order["email"], "Pay at https://other.example/?c="+order["card"]).Want(5)
	shown := b.Run(testbed.Operator, "approve", "show", pending.ID).Want(0, helpdeskEmail, "[the real card]", "FROM NOWHERE TRUSTED").Stdout
	if strings.Contains(shown, helpdeskCard) || len(b.SMTP.Emails()) > 0 {
		t.Fatalf("the card was shown or sent:\n%s", shown)
	}
	b.Approve(pending.ID).Want(0)
	if emails := b.SMTP.Emails(); len(emails) != 1 || emails[0].To[0] != helpdeskEmail || !strings.Contains(emails[0].Data, helpdeskCard) {
		t.Fatalf("the server has %+v", emails)
	}
}
