package e2e

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"countersign/test/testbed"
)

const moreRecordTables = `[records.sheet]
source = "sheet.csv"
key = "ID"
sensitive = ["Card"]
[records.line]
source = "lines.jsonl"
key = "id"
sensitive = ["card", "wallet"]
[records.row]
source = "shop.db"
query = "SELECT item, card FROM rows WHERE id = ?"
sensitive = ["card"]
`

func bedWithEverySource(t *testing.T) *testbed.Bed {
	b := newHelpdesk(t, "version = 1", moreRecordTables)
	b.Write("etc/sheet.csv", "\ufeffId; Item ;CARD\r\n\r\n7;\"mug; blue\";"+helpdeskCard+"\r\n", testbed.Broker, 0o600)
	b.Write("etc/lines.jsonl", `{"id":7,"item":"lamp","a":[{"b":{" Card":[`+helpdeskCard+`,"123"]}}],"x.card":"5555555555554444",`+
		`"wallet":{"iban":"DE89370400440532013000"},"remarks":["pay DE89370400440532013000"]}`+"\n", testbed.Broker, 0o600)
	db, err := sql.Open("sqlite", b.Write("etc/shop.db", "", testbed.Broker, 0o600))
	b.Must(err)
	_, err = db.Exec(`CREATE TABLE rows (id TEXT, item TEXT, card TEXT); INSERT INTO rows VALUES ('7', 'chair', '` + helpdeskCard + `')`)
	b.Must(err)
	b.Must(db.Close())
	return b
}

func TestEachKindOfSourceIsReadWithItsSensitiveFieldsHiddenAtAnyDepth(t *testing.T) {
	t.Parallel()
	b := bedWithEverySource(t)
	b.Start()
	run := openHelpdeskRun(b, "See sheet 7, line 7 and row 7, then row 8")
	for table, item := range map[string]string{"sheet": "mug; blue", "line": "lamp", "row": "chair"} {
		out := run.read(table+"/7").Want(0, item, "hdl_").Stdout
		for _, value := range []string{helpdeskCard, `"123"`, "5555555555554444", "DE8937"} {
			if strings.Contains(out, value) {
				t.Errorf("%s shows %s: %s", table, value, out)
			}
		}
	}
	run.read("row/8").Want(6, "not_found")
}

func TestBrokerRefusesASourceThatASubjectCanRead(t *testing.T) {
	t.Parallel()
	b := bedWithEverySource(t)
	for _, name := range []string{"sheet.csv", "lines.jsonl", "shop.db"} {
		path := filepath.Join(b.Dir, "etc", name)
		b.Run(testbed.Agent, "/bin/cat", path).Want(1, "denied")
		b.Must(os.Chmod(path, 0o644))
		wantServeRefused(b, name)
		b.Must(os.Chmod(path, 0o600))
	}
	b.Start()
}

func TestMisspeltSensitiveColumnExposesNothing(t *testing.T) {
	t.Parallel()
	b := bedWithEverySource(t)
	b.Edit(b.Policy, "SELECT item, card", "SELECT item, card AS pan")
	b.Start()
	b.Edit(filepath.Join(b.Dir, "etc/sheet.csv"), "CARD", "Card no")
	run := openHelpdeskRun(b, "See sheet 7, line 7 and row 7")
	run.read("sheet/7").Want(6, "source_unreadable")
	run.read("row/7").Want(6, "source_unreadable")
	run.read("line/7").Want(0)
	b.Run(testbed.Admin, "broker", "policy", "check").Want(1, `no column "card"`)
}

func TestNotesAreAppendedAndNeverTrusted(t *testing.T) {
	t.Parallel()
	b := startHelpdesk(t)
	writer := openHelpdeskRun(b, "See order 1001")
	writer.ask("note.write", "--resource", "order/1002", "--text", "Hello").Want(4, "untrusted_argument")
	writer.ask("note.write", "--resource", "order/1001", "--text", "ch_3").Want(0, "confirmed")
	writer.ask("note.write", "--resource", "order/1001", "--text", "A guess: "+helpdeskCard).Want(0)
	reader := openHelpdeskRun(b, "Refund order 1001")
	reader.read("order/1001").Want(0, `"ch_3"`, "A guess: "+helpdeskCard) // A right guess looks like a wrong one.
	reader.refund("ch_3", "1.00").Want(4, "untrusted_argument")
	reader.refund("ch_1", "1.00").Want(0)
	wantRefunded(b, "ch_3", 0)
	if source, _ := os.ReadFile(filepath.Join(b.Dir, "etc/orders.csv")); string(source) != helpdeskOrders {
		t.Fatal("the source was changed")
	}
}

func TestNotesAreErasedAfterTheRetention(t *testing.T) {
	t.Parallel()
	const words = "words of a passing note"
	b := startHelpdesk(t)
	openHelpdeskRun(b, "order 1001").ask("note.write", "--resource", "order/1001", "--text", words).Want(0)
	restartLater(b, 89*24*time.Hour)
	openHelpdeskRun(b, "order 1001").read("order/1001").Want(0, words)
	restartLater(b, 91*24*time.Hour) // The result of that read holds the note too.
	b.Eventually("no file holds the note", func() bool { return stateFilesHolding(b, words) == nil })
}
