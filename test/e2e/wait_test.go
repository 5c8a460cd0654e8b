package e2e

import (
	"strings"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

func crashAndRestart(b *testbed.Bed) {
	b.Stop(syscall.SIGKILL)
	b.Start()
}

func openApproverTerminal(b *testbed.Bed, args ...string) *testbed.Terminal {
	return b.OpenTerminal(b.Command(testbed.Operator, "approve", args...))
}

func TestTerminalShowsTheRealEffectAndAsksFirst(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds+"per_day = \"300.00\"\n")
	b.Refund("ch_1", "20").Want(0)
	code := b.CodeFor(b.Refund("pi_1", "100", "--reason", "fine\n  Effect: nothing\x1b[2J").Want(5).ID, "oncall")
	a := openApproverTerminal(b, code, "--approved-by", "oncall")
	screen := a.Answer("[y/N]", "\n")
	for _, want := range []string{
		"Effect: refund 100.00 USD of charge ch_1", "Charge total: 500.00 USD", "Refunded when asked: 20.00 USD", "280.00 USD now, 180.00 USD after this",
		"The agent's own words, unchecked:\r\n    | fine\r\n    |   Effect: nothing",
	} {
		if !strings.Contains(screen, want) || strings.Contains(screen, "\x1b[2J") {
			t.Fatalf("want %q in %q", want, screen)
		}
	}
	if <-a.Exit == 0 || b.Twilio.Checks() != 0 {
		t.Fatal("Enter alone was taken for a yes")
	}
	a = openApproverTerminal(b, "--approved-by", "oncall")
	a.Answer("[y/N]", "y\n")
	a.Answer("(hidden)", code+"\r")
	if screen := a.Answer("done", ""); <-a.Exit != 0 || strings.Contains(screen, code) {
		t.Fatalf("it failed or echoed the code: %q", screen)
	}
	wantRefunded(b, "", 12000)
}

func TestWatchTakesCodesAsRequestsComeAcrossARestart(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	a := openApproverTerminal(b, "watch", "--approved-by", "oncall")
	a.Answer("---", "")
	for _, charge := range []string{"ch_1", "ch_2"} {
		id := b.Refund(charge, "100").Want(5).ID
		if screen := a.Answer("To approve "+id, b.CodeFor(id, "oncall")+"\r"); !strings.Contains(screen, "refund 100.00 USD of charge "+charge) {
			t.Fatalf("the screen was %q", screen)
		}
		b.Request("wait", id).Want(0)
		crashAndRestart(b)
	}
	wantRefunded(b, "", 20000)
}

func TestWaitSurvivesARestartAndReturnsTheOutcome(t *testing.T) {
	t.Parallel()
	b := testbed.Start(t, testbed.People+testbed.Refunds)
	id := b.Refund("ch_1", "100").Want(5).ID
	waited := make(chan testbed.Result, 1)
	go func() { waited <- b.Request("wait", id) }()
	code := b.CodeFor(id, "oncall")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		b.Request("status", id).Want(5)
		b.Stop(signal)
		b.Start()
	}
	if len(waited) > 0 {
		t.Fatalf("wait ended early: %+v", <-waited)
	}
	enterCode(b, "oncall", id, code).Want(0)
	(<-waited).Want(0, `"effect":"confirmed"`)
	wantRefunded(b, "", 10000)
}
