package cli

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/request/reasons"
	"countersign/pkg/client"
)

func TestEachStateHasItsExitCode(t *testing.T) {
	for want, a := range []client.Answer{
		0: {Status: client.Done},
		1: {Status: client.Done, Effect: client.Mismatch},
		3: {Status: client.Denied, Reason: string(reasons.Killed)},
		4: {Status: client.Denied, Reason: "expired"},
		5: {Status: client.Running},
		6: {Status: client.Failed},
		7: {Status: "of a later version"},
	} {
		if got := ExitOf(a); a.Status != "" && int(got) != want {
			t.Errorf("%+v: exit %d, want %d", a, got, want)
		}
	}
}

func TestErrorsAreEscapedAndAlsoGivenAsJSON(t *testing.T) {
	for args, want := range map[string]int{"fail --json": 1, "fail --nope --json": 2, "fial --json": 2, "--json": 2} {
		root := &cobra.Command{Use: "program"}
		root.AddCommand(&cobra.Command{Use: "fail", RunE: func(*cobra.Command, []string) error { return errors.New("\x1b[2J") }})
		var out, diagnostics strings.Builder
		root.SetOut(&out)
		root.SetErr(&diagnostics)
		got := Run(root, strings.Fields(args))
		if got != want || !strings.HasPrefix(out.String(), `{"status":"error"`) ||
			!strings.Contains(diagnostics.String(), "program: ") || strings.Contains(diagnostics.String(), "\x1b") {
			t.Errorf("%s: exit %d, stdout %q, stderr %q", args, got, &out, &diagnostics)
		}
	}
}

func TestMisuseIsExplainedOnOneLine(t *testing.T) {
	for args, want := range map[string]string{
		"shwo":    `program: unknown command "shwo" for "program" (did you mean show?); see 'program --help'` + "\n",
		"show":    "program: wrong number of arguments for 'show ID'; see 'program show --help'\n",
		"show r1": "",
	} {
		root := &cobra.Command{Use: "program"}
		root.AddCommand(&cobra.Command{Use: "show ID", Args: cobra.ExactArgs(1), RunE: func(*cobra.Command, []string) error { return nil }})
		var diagnostics strings.Builder
		root.SetErr(&diagnostics)
		Run(root, strings.Fields(args))
		if diagnostics.String() != want {
			t.Errorf("%s: got %q, want %q", args, &diagnostics, want)
		}
	}
}

func TestASpanWithNoDefaultShowsNone(t *testing.T) {
	cmd := &cobra.Command{}
	Span(cmd, "for", 0, "how long")
	Span(cmd, "since", 48*time.Hour, "how far back")
	if help := cmd.Flags().FlagUsages(); strings.Count(help, "default") != 1 || !strings.Contains(help, "(default 2d)") {
		t.Error(help)
	}
}
