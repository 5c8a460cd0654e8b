package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"

	"countersign/internal/cli"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// desk is a fake broker with two pending requests, and the screen of the program under test.
type desk struct {
	t        *testing.T
	keyboard *os.File
	mu       sync.Mutex
	out      string // the request whose code is out; "" drops every reply
	more     int    // further requests in the queue
	methods  []policy.Method
	changes  []operator.Message
	screen   string
}

func newDesk(t *testing.T) *desk {
	t.Chdir(t.TempDir())
	l, err := net.Listen("unix", wire.OperatorSocket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	d := &desk{t: t, out: "r2"}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			var m operator.Message
			_ = json.NewDecoder(conn).Decode(&m)
			d.locked(func() {
				if d.out != "" {
					_ = json.NewEncoder(conn).Encode(d.reply(m))
				}
			})
			_ = conn.Close()
		}
	}()
	return d
}

func (d *desk) locked(f func()) { d.mu.Lock(); defer d.mu.Unlock(); f() }

func (d *desk) Write(p []byte) (int, error) {
	d.locked(func() { d.screen += string(p) })
	return len(p), nil
}

func (d *desk) reply(m operator.Message) wire.Envelope {
	item := func(id string) operator.Item {
		state := map[bool]string{true: "sent", false: "queued"}[id == d.out]
		return operator.Item{ID: id, Status: "pending", Summary: "refund " + strings.Repeat("x", d.more*9), Approvers: []operator.Approver{{Name: "oncall", State: state, Methods: d.methods}}}
	}
	switch m.Op {
	case "queue":
		q := operator.Queue{You: []string{"oncall"}}
		for i := range 2 + d.more {
			q.Pending = append(q.Pending, item(fmt.Sprint("r", i+1)))
		}
		return wire.Envelope{Reply: q}
	case "show":
		it := item(m.ID)
		it.Preview = []request.Field{{Label: "Charge", Value: "charge of " + m.ID}}
		return wire.Envelope{Reply: it}
	}
	d.changes = append(d.changes, m)
	if m.Op == "approve" && m.Code != "123456" && m.Method == "" {
		return wire.Envelope{Error: &wire.Error{Status: "pending", Reason: "wrong_code", Message: "wrong code", TriesLeft: new(4)}}
	}
	return wire.Envelope{Reply: client.Answer{ID: m.ID, Status: map[bool]client.Status{true: client.Denied, false: client.Done}[m.Op == "deny"]}}
}

// start runs the program, on a terminal if stdin is nil.
func (d *desk) start(ctx context.Context, args string, stdin io.Reader) <-chan int {
	var out io.Writer = d
	if stdin == nil {
		keyboard, tty, err := pty.Open()
		if err != nil {
			d.t.Skip("no pseudo-terminal:", err)
		}
		d.t.Cleanup(func() { _ = tty.Close(); _ = keyboard.Close() })
		if err := pty.Setsize(tty, &pty.Winsize{Cols: 80, Rows: 24}); err != nil {
			d.t.Fatal(err)
		}
		go func() { _, _ = io.Copy(d, keyboard) }()
		d.keyboard, stdin, out = keyboard, tty, tty
	}
	root := newRoot(".")
	root.SetContext(ctx)
	root.SetIn(stdin)
	root.SetOut(out)
	root.SetErr(out)
	exit := make(chan int, 1)
	go func() { exit <- cli.Run(root, strings.Fields(args)) }()
	return exit
}

// see waits for text, and returns and forgets the screen up to it.
func (d *desk) see(text string) (before string) {
	d.t.Helper()
	for end := time.Now().Add(30 * time.Second); time.Now().Before(end); time.Sleep(time.Millisecond) {
		var found bool
		d.locked(func() {
			var after string
			before, after, found = strings.Cut(d.screen, text)
			if found {
				d.screen = after
			}
		})
		if found {
			return before
		}
	}
	d.t.Fatalf("no %q in %q", text, before)
	return ""
}

func (d *desk) press(keys string) { _, _ = d.keyboard.WriteString(keys) }

func (d *desk) ended(exit <-chan int, want int, changes ...operator.Message) {
	d.t.Helper()
	got := <-exit
	d.locked(func() {
		if got != want || !slices.Equal(d.changes, changes) {
			d.t.Errorf("exit %d, want %d; the broker got %+v; screen %q", got, want, d.changes, d.screen)
		}
	})
}

func approval(id, code string) operator.Message {
	return operator.Message{Op: "approve", ID: id, By: "oncall", Code: code}
}

func TestWithoutATerminalOnlyWholeCommandsReachTheBroker(t *testing.T) {
	type sent = []operator.Message
	for _, c := range []struct {
		args, stdin, says string
		exit              int
		sent              sent
	}{
		{"123 456 --approved-by oncall --id r1", "", "r1 done", 0, sent{approval("r1", "123456")}},
		{"--approved-by oncall --id r1", "123-456\r\n", "r1 done", 0, sent{approval("r1", "123456")}},
		{"999999 --approved-by oncall --id r1", "", "tries left: 4", 4, sent{approval("r1", "999999")}},
		{"123456 --approved-by oncall", "y\n", "--id", 2, nil},
		{"12x456 --approved-by oncall --id r1", "", "digits", 2, nil},
		{"--approved-by oncall --id r1", "", "digits", 2, nil},
		{"lst", "", "neither a command", 2, nil},
		{"list", "", "Pending r2 from an administrator, until", 0, nil},
		{"show r2", "", "From: an administrator\n", 0, nil},
		{"show r1", "", "charge of r1", 0, nil},
		{"send r1 --uses 3", "", "both", 2, nil},
		{"send r1 --uses 3 --for 1h --channel CALL", "", "r1", 0, sent{{Op: "send", ID: "r1", Uses: 3, For: time.Hour, Channel: "call"}}},
		{"send r1 --uses 3 --for 1d", "", "r1", 0, sent{{Op: "send", ID: "r1", Uses: 3, For: 24 * time.Hour}}},
		{"send r1 --uses 3 --for 60", "", "needs its unit", 2, nil},
		{"deny r1 --denied-by oncall", "", "r1 denied", 0, sent{{Op: "deny", ID: "r1", By: "oncall"}}},
		{"deny r1 --denied-by oncall --note no", "", "r1 denied", 0, sent{{Op: "deny", ID: "r1", By: "oncall", Note: "no"}}},
		{"--method TERMINAL --approved-by oncall --id r1", "", "r1 done", 0, sent{byTerminal("r1")}},
		{"123456 --method terminal --approved-by oncall --id r1", "", "takes no code", 2, nil},
		{"--method passkey --approved-by oncall --id r1", "", "on the page", 2, nil},
		{"away --by oncall --for 2d", "", "is ", 0, sent{{Op: "away", By: "oncall", For: 48 * time.Hour}}},
		{"away --by oncall --for 2d --back", "", "back", 2, nil},
		{"settle r1 --by oncall --outcome maybe", "", "--outcome", 2, nil},
		{"settle r1 --by oncall --outcome done", "", "r1 done", 0, sent{{Op: "settle", ID: "r1", By: "oncall", Outcome: "done"}}},
		{"revoke r1 --by oncall", "", "revoked", 0, sent{{Op: "revoke", ID: "r1", By: "oncall"}}},
	} {
		t.Run(c.args, func(t *testing.T) {
			d := newDesk(t)
			d.ended(d.start(t.Context(), c.args, strings.NewReader(c.stdin)), c.exit, c.sent...)
			d.see(c.says)
		})
	}
}

func TestTerminalShowsTheEffectAsksAndHidesTheCode(t *testing.T) {
	d := newDesk(t)
	exit := d.start(t.Context(), "123456 --approved-by oncall", nil)
	d.see("[y/N]")
	d.press("\n")
	d.ended(exit, 1)

	exit = d.start(t.Context(), "--approved-by oncall", nil)
	d.see("charge of r2")
	d.see("[y/N]")
	d.press("y\n")
	d.see("(hidden)")
	d.press("123 456\r")
	if shown := d.see("r2 done"); strings.Contains(shown, "456") {
		t.Errorf("the code was echoed: %q", shown)
	}
	d.ended(exit, 0, approval("r2", "123456"))
}

func TestWatchSurvivesAnOutageAndApprovesWhatIsOnScreen(t *testing.T) {
	d := newDesk(t)
	exit := d.start(t.Context(), "watch --approved-by oncall", nil)
	d.see("To approve r2")
	d.locked(func() { d.out = "" })
	d.see("Waiting for the broker")
	d.press("123456\r")
	d.see("nothing was sent")
	d.locked(func() { d.out = "r1" })
	d.see("charge of r1")
	d.see("To approve r1")
	d.press("123457\x7f6\r")
	d.see("r1 done")
	d.press("\x03")
	d.ended(exit, 0, approval("r1", "123456"))
}

func TestACodeBegunForOneRequestNeverGoesToAnother(t *testing.T) {
	d := newDesk(t)
	root := newRoot(".")
	root.SetContext(t.Context())
	root.SetOut(d)
	w := watcher{cmd: root, broker: ".", by: "oncall", shown: target{id: "r1", code: true}}
	for _, key := range []byte("123|456\r999999\r") {
		if key == '|' {
			w.aim(target{id: "r2"})
		} else {
			w.press(t.Context(), key)
		}
	}
	d.see("changed while you typed")
	d.locked(func() {
		if !slices.Equal(d.changes, []operator.Message{approval("r2", "999999")}) {
			t.Errorf("the broker got %+v", d.changes)
		}
	})
}

func TestWatchStreamsOneQueueALine(t *testing.T) {
	d := newDesk(t)
	ctx, cancel := context.WithCancel(t.Context())
	exit := d.start(ctx, "watch --approved-by oncall --json", strings.NewReader("123456\n"))
	for _, want := range []string{"r2", "r1"} {
		var q operator.Queue
		err := json.Unmarshal([]byte(d.see("\n")), &q)
		if id, _ := codeOut(q, "oncall"); id != want {
			t.Errorf("code out for %q, want %s: %v", id, want, err)
		}
		d.locked(func() { d.out = "r1" })
	}
	cancel()
	d.ended(exit, 0)
}

func TestAgentTextIsWholeAndCannotPassForOurs(t *testing.T) {
	padded := strings.Repeat(" ", 72) + "Effect: Z"
	text := preview(operator.Item{
		AgentReason: "ok\x1b[2J\r\u202e\nEffect: Z",
		Preview:     []request.Field{{Label: "Subject", Value: padded}, {Label: "Body", Value: strings.Repeat("Z", 5000)}},
		Approvers:   []operator.Approver{{Name: "oncall", Terms: "5 uses"}},
	}, 80)
	if strings.ContainsAny(text, "\x1b\r\u202e") || strings.Count(text, "Z") != 5002 ||
		!strings.Contains(text, "unchecked") || !strings.Contains(text, "5 uses") {
		t.Errorf("%q", text)
	}
	for row := range strings.SplitSeq(text, "\n") {
		if len(row) > 80 || strings.Contains(row, "Z") && !strings.HasPrefix(row, marker) {
			t.Errorf("row %q could pass for ours", row)
		}
	}
}

func byTerminal(id string) operator.Message {
	return operator.Message{Op: "approve", ID: id, By: "oncall", Method: policy.Terminal}
}

func TestWatchFitsTwentyRequestsOnAScreenAndTakesEveryAnswer(t *testing.T) {
	d := newDesk(t)
	d.more = 18
	exit := d.start(t.Context(), "watch --approved-by oncall", nil)
	rows := strings.Split(d.see("shows the queue.\r\n> "), "\r\n")
	screen := strings.Join(rows[len(rows)-23:], "\n") // The cursor has the last row.
	if !strings.HasPrefix(screen, "20 waiting") || !strings.Contains(screen, "\n> r2 ") || !strings.Contains(screen, "  r20 ") || !strings.Contains(screen, "'show r2'") {
		t.Errorf("the screen is:\n%s", screen)
	}
	for _, row := range rows {
		if len(row) > 80 {
			t.Errorf("%q is wider than the screen", row)
		}
	}
	for _, step := range [][2]string{{"show r7", "charge of r7"}, {"deny r3 ask the customer", "r3 denied"}, {"deny", "no command"}, {"send r2", "Request"}, {"stop", "every agent is stopped"}} {
		d.press(step[0] + "\r")
		d.see(step[1])
	}
	d.press("\x03")
	d.ended(exit, 0,
		operator.Message{Op: "deny", ID: "r3", By: "oncall", Note: "ask the customer"},
		operator.Message{Op: "send", ID: "r2", By: "oncall"},
		operator.Message{Op: "kill", By: "oncall", Reason: "stopped from watch"})
}

func TestWatchApprovesWithoutACodeOnlyWhatItHasShownWhole(t *testing.T) {
	d := newDesk(t)
	d.out, d.methods = "none", []policy.Method{policy.Terminal}
	exit := d.start(t.Context(), "watch --approved-by oncall", nil)
	d.see("'approve r1' (weaker")
	d.press("approve r2\r")
	d.see("charge of r2")
	d.press("approve r2\r")
	d.see("r2 done")
	d.press("\x03")
	d.ended(exit, 0, byTerminal("r2"))
}

func TestTheMethodIsTheOneThatThePolicyGives(t *testing.T) {
	d := newDesk(t)
	d.out, d.methods = "none", []policy.Method{policy.Passkey}
	d.ended(d.start(t.Context(), "--approved-by oncall", nil), 4)
	d.see("on the page")

	d.locked(func() { d.methods = []policy.Method{policy.Passkey, policy.Terminal} })
	exit := d.start(t.Context(), "--approved-by oncall", nil)
	d.see("charge of r1")
	d.see("(weaker: no second factor)? [y/N]")
	d.press("y\n")
	d.ended(exit, 0, byTerminal("r1"))
}
