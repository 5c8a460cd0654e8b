//go:build linux

package e2e

import (
	"database/sql"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request/budget"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

const largeText = 1 << 20

// greedyBed returns a bed, not yet started, in which support has these keys and can read a large file, and other can refund.
func greedyBed(t *testing.T, keys, grants string) (*testbed.Bed, *testbed.Conn) {
	b := workspaceBed(t, fileGrant("fs.read", "")+testbed.OthersRefundsBySecond+grants)
	b.Edit(b.Policy, "[subject.support]\n", "[subject.support]\n"+keys+"\n")
	b.Write("ws/large", strings.Repeat("x", largeText), testbed.Broker, 0o644)
	conn := b.Conn(testbed.Agent, wire.AgentSocket)
	t.Cleanup(conn.Close)
	return b, conn
}

// readUntilRefused reads the large file again and again, and returns the answers up to the first that is not done.
func readUntilRefused(b *testbed.Bed, conn *testbed.Conn, most int) (done []client.Answer, refused client.Answer) {
	b.T.Helper()
	for range most {
		a := conn.Submit("fs.read", action.Args{"path": {"large"}})
		if a.Status != client.Done {
			return done, a
		}
		done = append(done, a)
	}
	b.T.Fatalf("%d reads were all served", most)
	return nil, refused
}

// ledgerNumber runs a query for one number on the ledger, as the broker's account, so that any file which that makes is the broker's.
func ledgerNumber(b *testbed.Bed, query string) (n int) {
	b.T.Helper()
	b.Must(testbed.OnThreadOf(testbed.Broker, func() error {
		db, err := sql.Open("sqlite", disk.SQLiteName(filepath.Join(b.State, "ledger.db"), "rw", "busy_timeout(60000)"))
		if err != nil {
			return err
		}
		defer db.Close()
		return db.QueryRow(query).Scan(&n)
	}))
	return n
}

const storedBytes = `SELECT (SELECT total(length(doc) + COALESCE(length(body), 0) + COALESCE(length(summary), 0)) FROM request) +
	(SELECT total(length(record) + COALESCE(length(args), 0)) FROM log) + (SELECT total(length(data)) FROM part)`

func TestRefusalStoresLittleHoweverLargeItsCall(t *testing.T) {
	t.Parallel()
	spawns := spawnGrant("echo", "/usr/bin/echo", "args = \"**\"\nnot_after = 2020-01-01\n")
	b, conn := greedyBed(t, "max_pending = 1", spawns+fileGrant("fs.write", "approvers = [\"oncall\"]\nmax_bytes = \"4MiB\""))
	b.Start()
	first := conn.Submit("fs.write", action.Args{"path": {"small"}, "content": {"x"}})
	b.CodeFor(first.ID, "oncall")
	words := slices.Repeat([]string{strings.Repeat("y", 16<<10)}, 255)
	for reason, call := range map[string]action.Call{
		"grant_expired":    {Action: "process.spawn", Args: action.Args{"argv": append([]string{"/usr/bin/echo"}, words...)}},
		"no_grant":         {Action: "host.use", Args: action.Args{"tool": {"Bash"}, "input": {strconv.Quote(strings.Repeat("y", 1<<19))}}},
		"too_many_pending": {Action: "fs.write", Args: action.Args{"path": {"new"}, "content": {strings.Repeat("y\n", 2<<20)}}},
		"invalid":          {Action: "fs.write", Args: action.Args{"path": words}},
	} {
		before := ledgerNumber(b, `SELECT CAST((`+storedBytes+`) AS INTEGER)`)
		a := conn.Submit(call.Action, call.Args)
		grew := ledgerNumber(b, `SELECT CAST((`+storedBytes+`) AS INTEGER)`) - before
		if a.Reason != reason || grew < 200 || grew > 2000 {
			t.Errorf("%s: %s (%s) stored %d bytes", reason, a.Reason, a.Message, grew)
		}
	}
	b.Run(testbed.Admin, "broker", "policy", "check", "--against-log", b.Policy).Want(0)
}

func TestRefusalStoresLittleHoweverItsCallIsSpelt(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, "", "")
	b.Start()
	escaped := slices.Repeat([]string{"<<<<"}, 256)
	for _, call := range []action.Call{
		{Action: "plugin.install", Args: action.Args{"name": {"p"}, "dir": {"/d"}, "env": escaped, "argv": escaped}},
		{Action: "fs.delete", Args: action.Args{"path": {strings.Repeat("<", 1000)}}},
		{Action: "fs.read", Args: action.Args{"path": {strings.Repeat("<", 1000)}}},
		{Action: "fs.delete", Args: action.Args{"path": {strings.Repeat("y", 1000)}}},
	} {
		before := ledgerNumber(b, `SELECT CAST((`+storedBytes+`) AS INTEGER)`)
		a := conn.Submit(call.Action, call.Args)
		grew := ledgerNumber(b, `SELECT CAST((`+storedBytes+`) AS INTEGER)`) - before
		if a.Status != client.Denied || grew < 200 || grew > 3500 {
			t.Errorf("%s: %s (%s) stored %d bytes", call.Action, a.Reason, a.Message, grew)
		}
	}
}

func TestRefusalsCountAgainstTheAllowanceOfBytes(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, `bytes_per_day = "20KiB"`, "")
	b.Start()
	ask := func(times int) (last client.Answer, recorded int) {
		before := len(b.Records())
		for range times {
			last = conn.Submit("fs.delete", action.Args{"path": {"x"}})
		}
		return last, len(b.Records()) - before
	}
	if last, recorded := ask(3); last.Reason != "no_grant" || recorded != 3 {
		t.Fatalf("within the allowance, %d records: %+v", recorded, last)
	}
	if last, recorded := ask(100); last.Reason != "too_much_stored" || recorded > 30 || !strings.Contains(last.Message, "midnight") {
		t.Fatalf("past it, %d records: %+v", recorded, last)
	}
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "support").Want(0)
	if last, recorded := ask(100); last.Reason != "killed" || recorded > 2 {
		t.Fatalf("under the switch, %d records: %+v", recorded, last)
	}
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
}

func TestLargeCallsThatAreRunningHoldUpNoLargeResult(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}, 2), make(chan struct{})
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			arrived <- struct{}{}
			<-release
		}
		_, _ = w.Write([]byte(strings.Repeat("z", 20<<10)))
	}))
	defer site.Close()
	b, conn := greedyBed(t, "", netGrant("site", "net.connect", site.URL+"/**", netUnattended+`methods = ["POST"]`))
	b.Start()
	post := func(path string, size int) action.Args {
		return action.Args{"url": {site.URL + path}, "method": {"POST"}, "body": {strings.Repeat("x", size)}}
	}
	var slow sync.WaitGroup
	defer slow.Wait()
	defer close(release)
	for range 2 {
		other := b.Conn(testbed.Agent, wire.AgentSocket)
		slow.Go(func() {
			_, _ = other.Exchange(testbed.Line(client.Message{Op: "submit", Action: "net.connect", Args: post("/slow", 100<<10)}))
		})
		<-arrived
	}
	if a := conn.Submit("net.connect", post("/quick", 1)); a.Status != client.Done || len(a.Result) < 20<<10 {
		t.Fatalf("%s, with %d bytes: %s", a.Status, len(a.Result), a.Message)
	}
}

func TestDamagedItemKeepsNoKillFromTheLog(t *testing.T) {
	t.Parallel()
	for kind, damage := range map[string]string{
		"share": `UPDATE item SET value = '{' WHERE kind = 'share' AND id = 'support'`,
		"scope": `INSERT INTO item VALUES ('scope', 'damaged', '{')`,
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b, conn := greedyBed(t, "max_pending = 1", fileGrant("fs.write", `approvers = ["oncall"]`))
			b.Start()
			held := conn.Submit("fs.write", action.Args{"path": {"new"}, "content": {"x"}})
			alterStoppedLedger(b, damage)
			b.Start()
			b.Request("fs.write", "--path", "second", "--content", "x").Want(4, "too_many_pending")
			b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "support").Want(0)
			if kills := b.Records(audit.Kill); len(kills) != 1 {
				t.Fatalf("the log has %+v", kills)
			}
			refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
			b.Run(testbed.Admin, "kill", "resume", "--by", "admin", "--subject", "support").Want(0, "cleared")
			b.Request("status", held.ID).Want(3)
		})
	}
}

func TestBulkyResultsCountAgainstTheirSubjectAndAreKeptBriefly(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, `max_stored = "3MiB"`, "")
	b.Start()
	done, refused := readUntilRefused(b, conn, 10)
	if len(done) != 3 || len(done[2].Result) < largeText || refused.Reason != "too_much_stored" {
		t.Fatalf("after %d reads: %+v", len(done), refused)
	}
	records := len(b.Records())
	for range 20 {
		conn.Submit("fs.read", action.Args{"path": {"large"}})
	}
	if got := len(b.Records()); got > records+1 {
		t.Fatalf("20 more refusals stored %d records", got-records)
	}
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
	b.Run(testbed.Admin, "broker", "health").Want(0, "subject support is refused for now")

	crashAndRestart(b)
	b.Request("status", done[0].ID).Want(0, strings.Repeat("x", largeText))
	b.Request("fs.read", "--path", "pub/a").Want(4, "too_much_stored")

	restartLater(b, ledger.KeepBulk)
	b.Eventually("the results are erased", func() bool {
		return stateFilesHolding(b, strings.Repeat("x", 2000)) == nil || ledgerNumber(b, `SELECT count(*) FROM bulk`) == 0
	})
	b.Request("status", done[0].ID).Want(0, "kept for at most 15m")
	b.Eventually("it is served again", func() bool { return b.Request("fs.read", "--path", "large").Exit == 0 })
	b.Export()
}

func TestReaderCannotFillASmallDiskWhateverItsAllowance(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, "", "")
	mountSized(b, b.State, 40, testbed.Broker)
	b.Start()
	done, refused := readUntilRefused(b, conn, 40)
	if len(done) < 8 || refused.Reason != "too_much_stored" {
		t.Fatalf("after %d reads: %+v", len(done), refused)
	}
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
	wantRefunded(b, "", 100)
}

func TestBulkyPendingIsShownWholeSurvivesACrashAndIsBoundToItsContent(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, `max_stored = "2MiB"`, fileGrant("fs.write", `approvers = ["oncall"]`))
	b.Start()
	content := strings.Repeat("é€ line\n", 30_000) + "the last line\n"
	write := func(path string) client.Answer {
		return conn.Submit("fs.write", action.Args{"path": {path}, "content": {content}})
	}
	first, second, third := write("first"), write("second"), write("third")
	if refused := write("fourth"); third.Status != client.Pending || refused.Reason != "too_much_stored" {
		t.Fatalf("%+v, then %+v", third, refused)
	}
	b.Request("cancel", third.ID)
	b.Eventually("canceling frees the room", func() bool { return b.Request("fs.read", "--path", "pub/a").Exit == 0 })

	restartLater(b, 2*ledger.KeepBulk) // What is pending is kept for as long as it is.
	b.Run(testbed.Operator, "approve", "show", first.ID).Want(0, "the last line")
	b.Run(testbed.Operator, "approve", "send", first.ID).Want(0)
	b.Approve(first.ID).Want(0)
	mustHoldOnDisk(b, "ws/first", content)

	code := b.CodeFor(second.ID, "oncall")
	alterStoppedLedger(b, `UPDATE part SET data = replace(data, 'the last line', 'another line.')`)
	b.Start()
	offerCode(b, second.ID, code).Want(4, "stale")
	if _, err := os.Stat(filepath.Join(b.Dir, "ws/second")); err == nil {
		t.Fatal("content that nobody approved was written")
	}
}

func TestBytesPerDayBoundsSmallRequestsAndComesBackNextDay(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, `bytes_per_day = "20KiB"`, "")
	b.Start()
	restartLater(b, time.Until(time.Now().Truncate(budget.Day).Add(budget.Day+time.Hour))) // Well clear of midnight.
	served := 0
	for ; served < 100 && conn.Submit("fs.read", action.Args{"path": {"pub/a"}}).Status == client.Done; served++ {
	}
	if served < 4 || served > 20 {
		t.Fatalf("%d reads were served", served)
	}
	b.Request("fs.read", "--path", "pub/a").Want(4, "too_much_stored")
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
	restartLater(b, budget.Day)
	b.Request("fs.read", "--path", "pub/a").Want(0)
}

func TestUnknownOutcomesAreCappedUntilAnOperatorSettlesThem(t *testing.T) {
	t.Parallel()
	site := newNetSite(t)
	b, _ := greedyBed(t, "max_unknown = 3", netGrant("site", "net.connect", site.URL+"/**", netUnattended+`methods = ["POST"]`))
	b.Start()
	post := func(path string) testbed.Result {
		return b.Request("net.connect", "--method", "POST", "--url", site.URL+path)
	}
	lost := post("/lost").Want(7).ID
	post("/lost").Want(7)
	post("/lost").Want(7)
	post("/more").Want(4, "too_many_unknown")
	site.got(t, "POST /lost", "POST /lost", "POST /lost")
	b.Request("fs.read", "--path", "pub/a").Want(0)
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
	b.Run(testbed.Admin, "broker", "health").Want(0, "subject support has reached max_unknown")
	b.Eventually("the broker gives up", func() bool { return strings.Contains(b.Request("status", lost).Message, "ask an operator") })

	b.Run(testbed.Operator, "approve", "settle", lost, "--by", "oncall", "--outcome", "failed").Want(0)
	post("/more").Want(0)
	site.got(t, "POST /more")
	if h := b.Run(testbed.Admin, "broker", "health").Want(0); strings.Contains(h.Stdout, "max_unknown") {
		t.Fatal(h.Stdout)
	}
}

func TestOperationsAndTheirBytesAreRationedForEachSubject(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, "operations_per_minute = 20", "")
	b.Start()
	read := conn.Submit("fs.read", action.Args{"path": {"large"}}) // Its reply counts as 16.
	served, last := 0, client.Answer{Status: client.Done}
	for ; last.Status == client.Done && served < 20; served++ {
		last = conn.Send(client.Message{Op: "status", ID: read.ID})
	}
	if served < 2 || served > 4 || last.Reason != "rate_limited" || last.Status != wire.Broken {
		t.Fatalf("after %d: %+v", served, last)
	}
	b.Request("list").Want(1, "rate_limited", "retry_at")
	b.Run(testbed.Agent2, "request", "list").Want(0)
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
}

func TestWorkOnCallsThatAreNotClaimedIsRationed(t *testing.T) {
	t.Parallel()
	needBubblewrap(t)
	b, _ := greedyBed(t, `work_per_minute = "0.001s"`, spawnGrant("wc", "/usr/bin/wc", "args = \"**\"\n")+testbed.Refunds)
	b.Must(os.Truncate(b.Write("ws/huge", "", testbed.Broker, 0o644), 250<<20))
	b.Start()
	held := spawnAsk(b, "--", "wc", "huge").Want(5).ID
	spawnAsk(b, "--", "wc", "huge").Want(4, "too_much_work")
	b.Refund("ch_1", "1").Want(0) // Waiting for a provider is no work.
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
	b.Approve(held).Want(0, "262144000 huge")
}

func TestDamagedRequestHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	first, second, third := b.Refund("ch_1", "30").Want(5).ID, b.Refund("ch_2", "30").Want(5).ID, b.Refund("ch_3", "30").Want(5).ID
	b.CodeFor(first, "oncall")
	alterStoppedLedger(b, `UPDATE request SET doc = '{' WHERE id = $1`, first)
	alterStoppedLedger(b, `UPDATE request SET body = '[' WHERE id = $1`, second)
	b.Start()
	b.Request("status", first).Want(1, "bad_record")
	b.Approve(third).Want(0)
	b.Request("status", second).Want(4, "bad_record")
	b.Request("list").Want(0, third)
	b.Run(testbed.Admin, "broker", "reconcile").Want(0)
	var h operator.Health
	b.Run(testbed.Admin, "broker", "health", "--json").Want(1, "2 stored requests damaged").Decode(&h)
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	wantRefunded(b, "", 3000)
	b.Export()
}

func TestRetentionErasesMoreThanTheDiskHasFree(t *testing.T) {
	t.Parallel()
	b, conn := greedyBed(t, "requests_per_minute = 100000", "")
	const secret = "words that are past their retention "
	b.Write("ws/small", strings.Repeat(secret, 400), testbed.Broker, 0o644)
	b.Write("ws/large", strings.Repeat(secret, 25_000), testbed.Broker, 0o644)
	mountSized(b, b.State, 64, testbed.Broker)
	b.Start()
	for _, path := range append(slices.Repeat([]string{"small"}, 500), slices.Repeat([]string{"large"}, 8)...) {
		if a := conn.Submit("fs.read", action.Args{"path": {path}}); a.Status != client.Done {
			t.Fatalf("%+v", a)
		}
	}
	b.Stop(syscall.SIGTERM)
	var disk syscall.Statfs_t
	b.Must(syscall.Statfs(b.State, &disk))
	b.Write("state/filler", strings.Repeat("-", int(disk.Bavail)*int(disk.Bsize)-2<<20), testbed.Broker, 0o600)

	b.Edit(b.Config, "", "retention = \"1s\"\n")
	b.Start()
	b.Eventually("14 MB are erased, with 2 MB free", func() bool { return stateFilesHolding(b, secret) == nil })
	refundAs(b, testbed.Agent2, "ch_1", "1").Want(0)
	b.Export()
}

func TestHealthSaysWhenRetentionCannotErase(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	b.Edit(b.Config, "", "retention = \"1s\"\n")
	b.Start()
	b.Run(testbed.Admin, "broker", "health").Want(0)
	b.Write("state/.backup-interrupted/ledger.db", "personal data", testbed.Admin, 0o600) // Its folder is root's.
	b.Eventually("health reports it", func() bool {
		return strings.Contains(b.Run(testbed.Admin, "broker", "health").Stdout, "past the retention is not erased")
	})
	b.Must(os.RemoveAll(filepath.Join(b.State, ".backup-interrupted")))
	b.Eventually("health is ok again", func() bool { return b.Run(testbed.Admin, "broker", "health").Exit == 0 })
}

func TestHealthSaysWhenNoApproverCanBeSentACode(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.PeopleWithKey("[approver.oncall]", "texts_per_hour = 1")+testbed.Refunds)
	first := b.Refund("ch_1", "30").Want(5).ID
	b.Run(testbed.Admin, "broker", "health").Want(0)
	b.Approve(first).Want(0)
	awaitCodeRecord(b, b.Refund("ch_2", "30").Want(5).ID, "too_many_texts")
	b.Run(testbed.Admin, "broker", "health").Want(1, "approvers oncall", "texts_per_hour")
	restartLater(b, time.Hour)
	if h := b.Run(testbed.Admin, "broker", "health"); strings.Contains(h.Stdout, "approvers oncall") {
		t.Fatal(h.Stdout)
	}
}

func TestEndedRunLosesItsHandlesThoughAnOutcomeIsUnknown(t *testing.T) {
	t.Parallel()
	site := newNetSite(t)
	b := newHelpdesk(t)
	b.Edit(b.Policy, "[[egress]]", netGrant("site", "net.connect", site.URL+"/lost", netUnattended+`methods = ["POST"]`)+"[[egress]]")
	b.Start()
	run := openHelpdeskRun(b, "Look at order 1001")
	run.read("order/1001").Want(0)
	run.ask("net.connect", "--method", "POST", "--url", site.URL+"/lost").Want(7)
	const handles = `SELECT count(*) FROM held WHERE value LIKE '%` + helpdeskCard + `%'`
	if ledgerNumber(b, handles) != 1 {
		t.Fatal("the handle was never stored, so this test shows nothing")
	}
	restartLater(b, 2*time.Hour)
	b.Eventually("the run has ended", func() bool { return len(b.Records(audit.RunEnd)) == 1 })
	b.Eventually("its handle is erased", func() bool { return ledgerNumber(b, handles) == 0 })
}
