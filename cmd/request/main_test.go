package main

import (
	"bufio"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"countersign/internal/cli"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
)

const (
	overLimit        = `{"error":{"status":"error","reason":"rate_limited","message":"too many operations","retry_at":"2001-01-01T00:00:00Z"}}`
	overLimitForGood = `{"error":{"status":"error","reason":"rate_limited","message":"too many operations","retry_at":"2201-01-01T00:00:00Z"}}`
)

// A new flag is a new thing that the agent can say, so it must be added here on purpose.
func TestFlagSetIsPinned(t *testing.T) {
	want := map[string]string{
		"stripe.refund":   "charge amount currency reason reference key wait",
		"stripe.charge":   "customer payment-method amount currency reason reference key wait",
		"stripe.transfer": "destination amount currency reason reference key wait",
		"net.connect":     "url method header body body-file secret reason key wait",
		"message.send":    "to subject body body-file reason reference key wait",
		"host.use":        "tool input input-file path cwd reason key wait",
		"hook":            "host-timeout wait",
		"process.spawn":   "dir env secret stdin stdin-file reason key wait",
		"plugin.install":  "name dir env workspace url reason key wait",
		"plugin.update":   "name dir env workspace url reason key wait",
		"plugin.enable":   "name reason key wait",
		"tool.call":       "resource args args-file reason reference key wait",
		"record.read":     "resource reason key wait",
		"note.write":      "resource text reason key wait",
		"fs.read":         "path reason key wait",
		"fs.write":        "path content content-file content-base64 content-base64-file reason key wait",
		"fs.delete":       "path reason key wait",
		"schedule.create": "name action args args-file every lasts reason key wait",
		"schedule.modify": "name args args-file every lasts cancel reason key wait",
		"schedule.list":   "key wait",
		"wait":            "timeout", "status": "", "cancel": "", "list": "", "grants": "", "tools": "", "resource.read": "resource reason key wait", "receipt": "",
		"countersign-request": "",
	}
	root, got := newRoot(nil), map[string]string{}
	for _, cmd := range append(root.Commands(), root) {
		var names []string
		add := func(f *pflag.Flag) { names = append(names, f.Name) }
		cmd.Flags().VisitAll(add)
		cmd.PersistentFlags().VisitAll(add)
		got[cmd.Name()] = strings.Join(names, " ")
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestImportsArePinned(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", "{{.Standard}} {{.ImportPath}}").Output()
	if err != nil {
		t.Fatal(err)
	}
	const allowed = " github.com/spf13/cobra github.com/spf13/pflag countersign/cmd/request countersign/internal/cli " +
		"countersign/internal/text/display countersign/internal/text/interpreter countersign/internal/text/lazy countersign/internal/text/origin " +
		"countersign/internal/host/disk countersign/internal/text/shell mvdan.cc/sh/v3/syntax mvdan.cc/sh/v3/fileutil " +
		"countersign/internal/request/reasons countersign/internal/request/wire countersign/pkg/action countersign/pkg/client "
	for line := range strings.Lines(string(out)) {
		standard, path, _ := strings.Cut(strings.TrimSpace(line), " ")
		if standard == "false" && !strings.Contains(allowed, " "+path+" ") || slices.Contains([]string{"net/http", "os/exec", "database/sql", "crypto/tls"}, path) {
			t.Errorf("request imports %s", path)
		}
	}
}

func TestExitCodesAndWhatReachesTheBroker(t *testing.T) {
	const (
		refund  = "stripe.refund --charge ch_1 --currency usd --amount 12.5"
		pending = `{"reply":{"id":"r1","status":"pending"}}`
		done    = `{"reply":{"id":"r1","status":"done"}}`
	)
	for _, c := range []struct {
		args       string
		replies    []string // nil: no broker; "": the reply is lost
		exit       int
		says, sent string
	}{
		{refund + " --key k", []string{done}, 0, "r1 done", `{"op":"submit","action":"stripe.refund","args":{"amount":"12.50","charge":"ch_1","currency":"USD"},"key":"k"}`},
		{"message.send --to a --to b,c --body x", []string{pending}, 5, "r1 pending", `"to":["a","b,c"]`},
		{refund + " --amount 99", []string{done}, 2, "more than once", ""},
		{refund + " --key a --key b", []string{done}, 2, "more than once", ""},
		{refund + "01", []string{done}, 2, "decimals", ""},
		{refund + " --wait 5", []string{done}, 2, "such as 30s", ""},
		{refund + " --approved-by oncall --json", []string{done}, 2, `"reason":"invalid"`, ""},
		{refund + " --wait 1m", []string{pending, pending, "", done}, 0, "r1 done", `"op":"wait"`},
		{refund + " --wait 10ms", []string{pending}, 5, "r1 pending", "submit"},
		{refund, []string{""}, 7, "repeating the same command is safe", "submit"},
		{refund, nil, 1, "cannot reach the broker", ""},
		{"wait r1 --timeout 10ms", nil, 1, "cannot reach the broker", ""},
		{"wait r1", []string{pending, done}, 0, "r1 done", `"op":"wait"`},
		{refund + " --wait 30s", []string{pending, pending, `{"error":{"status":"error","reason":"stopping"}}`, done}, 0, "r1 done", "wait"},
		{"wait r9", []string{`{"error":{"status":"error","reason":"not_found","message":"no such request"}}`}, 1, "no such request", "status"},
		{"wait r1", []string{overLimit, pending, overLimit, done}, 0, "r1 done", `"op":"wait"`},
		{"wait r1 --timeout 50ms", []string{overLimitForGood, overLimitForGood}, 1, "too many operations", "status"},
		{"status r1", []string{overLimit}, 1, "too many operations", "status"},
		{refund, []string{`{"reply":{"id":"r1","status":"done","effect":"confirmed"}}`}, 0, "r1 done (confirmed): ", "submit"},
		{refund, []string{`{"reply":{"id":"r1","status":"done","effect":"confirmed","repeat":true}}`}, 0, "r1 done (confirmed), repeat: ", "submit"},
		{refund + " --wait 1m", []string{`{"reply":{"id":"r1","status":"pending","repeat":true}}`, done}, 0, "r1 done (), repeat: ", "status"},
		{"status r1", []string{""}, 1, "nothing was changed", "status"},
		{"cancel r1", []string{`{"reply":{"id":"r1","status":"denied","reason":"canceled"}}`}, 4, "canceled", "cancel"},
		{"list", []string{`{"reply":{"requests":[{"id":"r\u001b1"}]}}`}, 0, `r\x1b1`, "list"},
		{"grants", []string{`{"reply":{"grants":[{"action":"a","resources":["ch_*"]}]}}`}, 0, "ch_*", "grants"},
	} {
		t.Run(c.args, func(t *testing.T) {
			t.Chdir(t.TempDir())
			stop := script(t, c.replies)
			var out strings.Builder
			root := newRoot(client.New("."))
			root.SetOut(&out)
			root.SetErr(&out)
			exit := cli.Run(root, strings.Fields(c.args))
			sent := stop()
			if exit != c.exit || !strings.Contains(out.String(), c.says) || !strings.Contains(sent, c.sent) || c.sent == "" && sent != "" {
				t.Errorf("exit %d, said %q, sent %q", exit, &out, sent)
			}
		})
	}
}

// script serves replies in order. Its result stops it and returns what it was sent.
func script(t *testing.T, replies []string) (stop func() string) {
	if replies == nil {
		return func() string { return "" }
	}
	_ = os.Mkdir("agent", 0o700)
	l, err := net.Listen("unix", wire.AgentSocket)
	if err != nil {
		t.Fatal(err)
	}
	all := make(chan string)
	go func() {
		sent := ""
		for _, reply := range replies {
			if conn, err := l.Accept(); err == nil {
				line, _ := bufio.NewReader(conn).ReadString('\n')
				sent += line
				_, _ = conn.Write([]byte(reply))
				_ = conn.Close()
			}
		}
		all <- sent
	}()
	return func() string { _ = l.Close(); return <-all }
}
