//go:build linux

package desk

import (
	"database/sql"
	"fmt"
	"os"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"countersign/test/testbed"
)

var mayRefund = grant("stripe.refund", "ch_*", `currency = "USD"`)

func (a agent) refund(charge, amount string, more ...string) testbed.Result {
	return a(append([]string{"stripe.refund", "--charge", charge, "--amount", amount, "--currency", "USD"}, more...)...)
}

const shopExport = `Name,Charge,Total,Email,Item
#1001,ch_1,80.00,one@customers.example,Teapot
#1002,ch_2,24.00,two@customers.example,Mug
#1002,,,,Coaster
#1003,ch_1,10.00,,Cup
#1003,,99.00,,Saucer
#1004,ch_1,10.00,,27" screen,"a stranger's words
#1001,ch_2,999.00,,
and more"
#1005,ch_1,10.00,,Spoon
#1006,ch_1,10.00,,Private
`

func TestShopExportIsReadAsOrders(t *testing.T) {
	b := withOrders(t, inRuns+orders+grant("record.read", "order/*", `except = "order/#1006"`)+mayRefund, shopExport)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(0, "orders.csv:7", "a quote is out of place")
	support := startRun(b, "Refund order 1003.")
	support.read("order/1003").Want(0, "Saucer", `"trusted":[]`, "disagree")
	support.refund("ch_1", "1.00").Want(4, "untrusted_argument")

	support = startRun(b, "Refund orders 1001, 1002, 1004, 1005 and 1006.")
	for _, spelling := range []string{"order/1001", "order/#1001"} {
		support.read(spelling).Want(0, `"total":"80.00"`, `"resource":"order/#1001"`)
	}
	support.read("order/1002").Want(0, `"total":"24.00"`, `"item":"Mug"`, `{"item":"Coaster"}`)
	support.read("order/1004").Want(6, "source_unreadable")
	support.read("order/1005").Want(0, "Spoon")
	support.read("order/1006").Want(6, "not_found")
	support.refund("ch_2", "24.01").Want(4, "untrusted_argument")
	support.refund("ch_2", "24.00").Want(0)
	if got := b.Stripe.Refunded(""); got != 2400 {
		t.Fatal(got)
	}
}

func TestNationalNumberIsSentGivenItsCallingCode(t *testing.T) {
	const table = "[records.order]\nsource = \"orders.csv\"\nkey = \"id\"\nsensitive = \"billing phone\"\n"
	b := withOrders(t, testbed.People+mayRead+grant("message.send", "*")+"[[egress]]\nto = \"+1555*\"\nrelease = \"billing phone\"\n"+table,
		"id,Billing Phone\n1,+15555550141\n2,(555) 555-0142\n")
	b.Run(testbed.Admin, "broker", "policy", "check").Want(0, "orders.csv:3: billing phone has no calling code")
	b.AppendTo(b.Policy, `calling_code = "+1"`)
	has(t, b.Run(testbed.Admin, "broker", "policy", "check").Want(0).Stdout, "!calling code")
	apply(b)
	support := agent(b.Request)
	support.mail(field(support.read("order/2"), "billing phone")).Want(0)
	if texts := b.Twilio.Texts("+15555550142"); len(texts) != 1 {
		t.Fatal(texts)
	}
}

func TestHalfWrittenRowIsNotServed(t *testing.T) {
	b := withOrders(t, testbed.People+orders+mayRead, "name,charge,email,total\n1,ch_1,,5.00")
	support := agent(b.Request)
	support.read("order/1").Want(0, `"5.00"`)
	b.AppendTo(b.Dir+"/etc/orders.csv", "\n2,ch_2,,12")
	support.read("order/2").Want(6, "source_unreadable")
	support.read("order/1").Want(0)
	b.AppendTo(b.Dir+"/etc/orders.csv", "50.00\n")
	support.read("order/2").Want(0, `"1250.00"`)
}

func TestNotesAreCountedForEachSubject(t *testing.T) {
	notes := grant("note.write", "order/*")
	b := withOrders(t, testbed.People+orders+notes+strings.NewReplacer(`"support"`, `"other"`, `id = "`, `id = "other-`).Replace(notes), shopExport)
	for n := range 100 {
		b.Request("note.write", "--resource", "order/1001", "--text", fmt.Sprint(n)).Want(0, "confirmed")
	}
	b.Request("note.write", "--resource", "order/#1001", "--text", "more").Want(6, "too_many_notes")
	b.Run(testbed.Agent2, "request", "--json", "note.write", "--resource", "order/#1001", "--text", "mine").Want(0, `"note":101`)
}

func TestCheckSaysWhyADatabaseInWALModeCannotBeRead(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+"[records.order]\nsource = \"shop/shop.db\"\nquery = \"SELECT id FROM orders WHERE id = ?\"\n")
	folder := b.Mkdir("etc/shop", testbed.Admin, 0o755)
	db, err := sql.Open("sqlite", folder+"/shop.db")
	b.Must(err)
	_, err = db.Exec("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)")
	b.Must(err)
	b.Must(db.Close())
	b.Must(os.Chown(folder+"/shop.db", int(testbed.Broker), 0))
	b.Must(os.Chmod(folder+"/shop.db", 0o600))
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, "WAL mode", "journal_mode = DELETE")
	b.Must(os.Chown(folder, int(testbed.Broker), 0))
	b.Run(testbed.Admin, "broker", "policy", "check").Want(0)
}

func TestPostgreSQLIsOnlyReadAndOnlyByKey(t *testing.T) {
	t.Parallel()
	table := func(name, query string) string {
		return fmt.Sprintf("[records.%s]\nsource = \"vault:shop\"\nquery = %q\n", name, query)
	}
	b := testbed.New(t, testbed.People+mayRead+table("order", "SELECT * FROM orders WHERE id = $1;")+table("named", "SELECT id FROM orders WHERE name = $1")+
		table("writes", "SELECT nextval('counter') WHERE $1 = 'a'")+table("slow", "SELECT pg_sleep(60) WHERE $1 = 'a'"))
	address, err := b.Postgres().Database()
	b.Must(err)
	db, err := sql.Open("pgx", address)
	b.Must(err)
	defer db.Close()
	_, err = db.Exec(`CREATE SEQUENCE counter; CREATE TABLE orders (id integer, name text, "Total" numeric, items jsonb);
		INSERT INTO orders VALUES (1001, 'one', 9007199254740993.10, '[{"sku": "mug"}]'), (1002, 'two', 1, NULL), (1003, 'two', 1, NULL)`)
	b.Must(err)
	store(b, "shop", address)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(0)
	b.Start()

	support := agent(b.Request)
	support.read("order/1001").Want(0, `"total":9007199254740993.10`, `"items":[{"sku":"mug"}]`)
	support.read("named/one").Want(0, "1001")
	for _, resource := range []string{"order/1", "order/01001", "order/+1001", "order/1001 OR true", "named/' OR ''='", "order/99999999999999"} {
		support.read(resource).Want(6, "not_found")
	}
	for _, resource := range []string{"named/two", "writes/a", "slow/a"} {
		support.read(resource).Want(6, "source_unreadable")
	}
	has(t, b.BrokerLog(), "more than one row", "read-only transaction", "longer than the limit")
	var called bool
	b.Must(db.QueryRow("SELECT is_called FROM counter").Scan(&called))
	if called {
		t.Fatal("a query wrote")
	}

	for query, want := range map[string]string{
		"SELECT * FROM orders": "must use the key", "DELETE FROM orders WHERE id = $1": "one SELECT", "SELECT id, id FROM orders WHERE id = $1": "same name",
	} {
		b.Run(testbed.Admin, "broker", "policy", "check", b.WriteFile("etc/other.toml", testbed.People+table("order", query), 0o644)).Want(1, want)
	}
}
