package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"countersign/test/release"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// epoch is when the stored ledgers are made, by their own clock. A ledger that is ahead of the wall clock
// runs on from where it stopped, so until then nothing in them ages: not a code, a run or a day's spending.
var epoch = time.Date(2100, time.January, 1, 0, 0, 0, 0, time.UTC)

// storeLedger has release 1 fill a ledger, and stores it with all that was made from it.
func storeLedger(t testbed.T, database string) {
	in := release.New(t, database)
	in.TakeHome()
	in.SetSecret("stripe", simulator.StripeKey).Want(0)
	in.SetSecret("token", "the-plugins-secret").Want(0)
	in.Start()
	in.Stop(syscall.SIGTERM)
	in.Exec(fmt.Sprintf(`UPDATE head SET clock = %d`, epoch.UnixMilli()))
	in.SetProviderClocks(epoch)
	in.Start()

	in.Requests = map[string]string{}
	finishRequests(in)
	leaveRequestsOpen(in)
	out := folder{t, release.Path(t, database)}
	in.Must(os.RemoveAll(out.path))
	for _, name := range []string{"refund", "reusable"} {
		out.write("receipts/"+name+".json", in.Request("receipt", in.Requests[name]).Want(0).Stdout)
	}
	for _, name := range []string{"refund", "reusable", "denied", "tool", "bulky_result"} {
		out.write("answers/"+name+".json", in.Request("status", in.Requests[name]).Stdout)
	}
	poison(in)
	if database == release.SQLite {
		backup := filepath.Join(in.Mkdir("backups", testbed.Broker, 0o700), "backup")
		in.Run(testbed.Admin, "broker", "backup", backup).Want(0)
		out.copy("backup", backup)
	}
	in.Stop(syscall.SIGTERM)
	out.copy("log.jsonl", in.Export())
	out.copy("broker.pub", filepath.Join(in.Public, "broker.pub"))

	// A minute passes, so that the schedule is due and the last beat is old.
	in.Exec(`UPDATE head SET clock = clock + 60000`)
	storeManifest(in, out)
	storeState(in, out)
}

func finishRequests(in *release.Installation) {
	ids := in.Requests
	ids["refund"] = in.Refund("ch_1", "20.00", "--key", "ticket-1").Want(0).ID
	ids["denied"] = in.Refund("ch_1", "400.00").Want(4, "over_budget").ID
	ids["bulky_result"] = in.Request("fs.read", "--path", "large.txt").Want(0).ID

	ids["reusable"] = in.Refund("ch_2", "50.00").Want(5).ID
	in.CodeFor(ids["reusable"], "oncall")
	in.Run(testbed.Operator, "approve", "send", ids["reusable"], "--uses", "3", "--for", "1h").Want(0)
	in.Approve(ids["reusable"]).Want(0)

	ids["plugin"] = in.Request("plugin.install", "--name", "tiny", "--dir", release.Home+"/plugin", "--", "./tiny").Want(5).ID
	in.Approve(ids["plugin"])
	in.Request("wait", ids["plugin"]).Want(0)
	ids["tool"] = in.Request("tool.call", "--resource", "tiny/token").Want(0, "my token is [secret token]").ID

	ids["schedule"] = in.Request("schedule.create", "--name", "status", "--action", "fs.read",
		"--args", `{"path":"status.txt"}`, "--every", "1m", "--lasts", "12h").Want(5).ID
	in.Approve(ids["schedule"]).Want(0)
}

func leaveRequestsOpen(in *release.Installation) {
	ids := in.Requests
	ids["unknown_tool"] = in.Request("tool.call", "--resource", "tiny/crash").Want(7).ID

	ids["pending"] = in.Refund("ch_3", "60.00", "--reason", "arrived broken").Want(5).ID
	in.CodeFor(ids["pending"], "oncall")

	started := in.Run(testbed.Launcher, "broker", "run", "start", "--subject", "helpdesk", "--purpose", "remediation", "--task", "Refund order 1001")
	in.RunToken = strings.TrimSpace(started.Want(0).Stdout)
	in.InRun("note.write", "--resource", "order/1001", "--text", "The customer called").Want(0)
	var read struct {
		Result struct{ Fields map[string]string }
	}
	in.InRun("record.read", "--resource", "order/1001").Want(0).Decode(&read)
	in.Handle = read.Result.Fields["email"]
	ids["pending_in_run"] = in.InRun("stripe.refund", "--charge", "ch_4", "--amount", "30.00", "--currency", "USD").Want(5).ID

	ids["bulky_pending"] = in.Request("fs.write", "--path", "copy.txt", "--content", release.Bulky).Want(5).ID

	// Stripe pays, loses its reply, and will not list what it paid. The first listing is for the facts.
	in.Stripe.Arm(simulator.Fault{Kind: simulator.FailAfter, Method: "POST", Path: "/v1/refunds", Times: -1})
	in.Stripe.Arm(simulator.Fault{Kind: simulator.Refuse, Method: "GET", Path: "/v1/refunds", Skip: 1, Times: -1})
	ids["unknown_refund"] = in.Refund("ch_1", "7.00").Want(7).ID
}

// poison stores a result that release 1 can write and cannot read back.
func poison(in *release.Installation) {
	in.Request("tool.call", "--resource", "tiny/nest")
	records := in.Records("claim")
	in.Requests["poisoned"] = records[len(records)-1].Request
	in.Request("status", in.Requests["poisoned"]).Want(1)
	in.Run(testbed.Admin, "broker", "policy", "check", "--against-log").Want(1)
}

func storeManifest(in *release.Installation, out folder) {
	db := in.DB()
	defer db.Close()
	var clock int64
	in.Must(db.QueryRow(`SELECT clock FROM head`).Scan(&clock))
	in.Clock = time.UnixMilli(clock).UTC()
	in.Refunds = in.Stripe.Refunds()
	for _, text := range in.Twilio.Texts(testbed.Phone) {
		if text.Code != "" {
			in.Verification = text
		}
	}
	data, err := json.MarshalIndent(in.Manifest, "", "  ")
	in.Must(err)
	out.write("manifest.json", string(data)+"\n")
}

// psqlCommand matches the lines of a dump that are for psql and not for the server.
var psqlCommand = regexp.MustCompile(`(?m)^\\(un)?restrict .*\n`)

func storeState(in *release.Installation, out folder) {
	names := []string{"signing.key", "vault.key", "vault/stripe.secret", "vault/token.secret"}
	if in.Database == release.SQLite {
		names = append(names, "ledger.db")
	} else {
		dump := in.Run(testbed.Admin, "/usr/bin/pg_dump", "--no-owner", "--inserts", in.URL).Want(0).Stdout
		out.write("dump.sql", psqlCommand.ReplaceAllString(dump, ""))
	}
	for _, name := range names {
		out.copy("state/"+name, filepath.Join(in.State, name))
	}
}
