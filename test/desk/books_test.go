//go:build linux

package desk

import (
	"encoding/csv"
	"regexp"
	"strings"
	"testing"
	"time"

	"countersign/test/testbed"
)

func TestExportHasARowForEachEffectAndItsCellsStayText(t *testing.T) {
	b, a, support := startDesk(t, testbed.People+grant("stripe.refund", "ch_*", `currency = "USD"; approve_above = "25.00"`, byOncall)+
		mayCredit+grant("tool.call", "desk/order")+grant("message.send", "*")+"[[egress]]\nto = \"+1555*\"\n")
	b.Must(b.Stripe.AddCustomer("cus_7", "", "ch_1"))
	a.on("GET /api/credits/x1", says(200, `{"amount": 5}`))
	a.on("POST /api/customers/refused/credits", says(400, ""))

	held := support.refund("ch_1", "30.00", "--reference", "0042").Want(5)
	b.Run(testbed.Operator, "approve", "show", held.ID).Want(0, "0042")
	support.call("desk/credit", `{"customer": "=A1;@B2", "amount": 5}`, "--reference", "MAR-12").Want(0)
	b.Approve(held.ID).Want(0)
	support.mail("+15555550142").Want(0)
	support.call("desk/order", `{"order_id": 1}`).Want(0)
	support.call("desk/credit", `{"customer": "refused", "amount": 1}`).Want(6)
	support.refund("ch_2", "40.00").Want(5)
	if tags := b.Stripe.Refunds()[0].Metadata; tags["reference"] != "0042" {
		t.Fatal(tags)
	}

	export := func(flags ...string) [][]string {
		rows, err := csv.NewReader(strings.NewReader(b.Run(testbed.Admin, "broker", append([]string{"export", "--effects"}, flags...)...).Want(0).Stdout)).ReadAll()
		b.Must(err)
		return rows
	}
	rows := export()
	want := []string{
		`time\|action\|amount\|currency\|target\|customer\|reference\|approved_by\|approved_with\|provider_id\|status\|read_back\|subject\|request`,
		`.*Z\|tool.call\|5.00\|USD\|desk/credit: credit 5.00 USD.*\|'=A1,@B2\|'MAR-12\|\|\|x1\|done\|confirmed\|support\|.+`,
		`.*Z\|stripe.refund\|30.00\|USD\|ch_1\|cus_7\|'0042\|oncall\|code\|` + b.Stripe.Refunds()[0].ID + `\|done\|confirmed\|support\|'?` + held.ID,
		`.*Z\|message.send\|\|\|'\+15555550142\|.*`,
	}
	if len(rows) != len(want) {
		t.Fatal(rows)
	}
	for i, row := range rows {
		if line := strings.Join(row, "|"); !regexp.MustCompile("^" + want[i] + "$").MatchString(line) {
			t.Error(line)
		}
	}

	first, _ := time.Parse(time.RFC3339, rows[1][0])
	last, _ := time.Parse(time.RFC3339, rows[3][0])
	day := func(at time.Time, later int) string { return at.AddDate(0, 0, later).Format(time.DateOnly) }
	if len(export("--from", day(first, 0), "--until", day(last, 0))) != 4 || len(export("--from", day(last, 1))) != 1 || len(export("--until", day(first, -1))) != 1 {
		t.Error("the days are not both included, or another is")
	}
	b.Run(testbed.Admin, "broker", "export", "--effects", "--from", "01/02/2031").Want(2, "2031-01-31")
	b.Run(testbed.Admin, "broker", "export", "--from", "2031-01-01").Want(2, "--effects")
}
