// Package commands runs the built programs from the scripts in testdata. It needs no root: one account
// is the agent, the approver and the broker, so test/e2e tests what keeps those apart.
//
// Each script has an installation of its own, with simulated providers, and its config in $CONFIG and its
// policy in $POLICY. Besides testscript's commands, a script has those in the table below.
package commands

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rogpeppe/go-internal/testscript"

	"countersign/internal/request/operator"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

// quiet keeps a script that passes from printing all that it did, even under go test -v.
type quiet struct{ *testing.T }

func (quiet) Verbose() bool { return false }

func (q quiet) Log(args ...any) {
	if q.Failed() || !strings.HasSuffix(strings.TrimSpace(fmt.Sprint(args...)), "PASS") {
		q.T.Log(args...)
	}
}

func (q quiet) Run(name string, run func(testscript.T)) {
	q.T.Run(name, func(t *testing.T) { run(quiet{t}) })
}

func TestScripts(t *testing.T) {
	testscript.RunT(quiet{t}, testscript.Params{
		Dir:   "testdata",
		Setup: setUp,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":    command("CODE PROGRAM [ARG...]", 2, exits),
			"ready":    command("", 0, ready),
			"capture":  command("VARIABLE REGEXP", 2, capture),
			"code":     command("VARIABLE REQUEST", 2, code),
			"refunded": command("CENTS", 1, refunded),
			"phone":    command("", 0, phone),
			"fault":    command("KIND METHOD PATH", 3, fault),
			"edit":     command("FILE FROM TO", 3, edit),
			"mcp":      command("list | TOOL ARGUMENTS", 1, callMCP),
		},
	})
}

var policy = fmt.Sprintf(`version = 1
subject.support = { account = %[1]d, purpose = "remediation" }
approver.oncall = { account = %[1]d, phone = %[2]q }
%[3]smax_amount = "200.00"
reusable_uses = 3
reusable_for = "1h"
`, os.Geteuid(), testbed.Phone, testbed.Refunds)

type installationKey struct{}

func setUp(env *testscript.Env) error {
	in := testbed.Install(env.T().(testbed.T), policy)
	in.Edit(in.Config, "", "single_account = true\n")
	env.Values[installationKey{}] = &in
	env.Setenv("CONFIG", in.Config)
	env.Setenv("POLICY", in.Policy)
	env.Setenv("COUNTERSIGN_DIR", in.Public)

	// The scripts call the programs by their installed names.
	bin := filepath.Join(in.Dir, "bin")
	in.Must(os.Mkdir(bin, 0o755))
	for _, name := range []string{"request", "approve", "kill", "verify", "broker", "mcp"} {
		in.Must(os.Symlink(filepath.Join(testbed.Bin, name), filepath.Join(bin, "countersign-"+name)))
	}
	env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
	return nil
}

func installation(ts *testscript.TestScript) *testbed.Installation {
	return ts.Value(installationKey{}).(*testbed.Installation)
}

// command makes a script's command, which needs some arguments and cannot be negated.
func command(usage string, needs int, run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) < needs {
			ts.Fatalf("this command takes no !, and its arguments are: %s", usage)
		}
		run(ts, args)
	}
}

// exits is exec for a program that must end with exactly this code.
func exits(ts *testscript.TestScript, args []string) {
	got := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("it exited with %d, want %s", got, args[0])
	}
}

// ready waits until the broker that the script has started answers.
func ready(ts *testscript.TestScript, _ []string) {
	in := installation(ts)
	in.Eventually("the broker answers", func() bool {
		return operator.Call(context.Background(), in.Public, operator.Message{Op: "queue"}, new(operator.Queue)) == nil
	})
}

// capture sets a variable to what the first group of a regular expression matches in stdout.
func capture(ts *testscript.TestScript, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if len(match) < 2 {
		ts.Fatalf("stdout does not match %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// code waits until the approver has a code for a request, and sets a variable to it.
func code(ts *testscript.TestScript, args []string) {
	in := installation(ts)
	in.Eventually("a code is out", func() bool {
		var item operator.Item
		ts.Check(operator.Call(context.Background(), in.Public, operator.Message{Op: "show", ID: args[1]}, &item))
		return len(item.Approvers) == 1 && item.Approvers[0].State == "sent"
	})
	ts.Setenv(args[0], in.Twilio.Code(testbed.Phone))
}

// refunded checks how much Stripe has refunded in all.
func refunded(ts *testscript.TestScript, args []string) {
	if got := installation(ts).Stripe.Refunded(""); strconv.FormatInt(got, 10) != args[0] {
		ts.Fatalf("Stripe has refunded %d", got)
	}
}

// phone prints the newest message on the approver's phone, after its channel.
func phone(ts *testscript.TestScript, _ []string) {
	texts := installation(ts).Twilio.Texts(testbed.Phone)
	if len(texts) == 0 {
		ts.Fatalf("nothing has reached the phone")
	}
	newest := texts[len(texts)-1]
	fmt.Fprintf(ts.Stdout(), "%s: %s\n", newest.Channel, newest.Body)
}

// fault spoils every later call of one method and path to Stripe.
func fault(ts *testscript.TestScript, args []string) {
	installation(ts).Stripe.Arm(simulator.Fault{Kind: simulator.Kind(args[0]), Method: args[1], Path: args[2], Times: -1})
}

// edit replaces the first occurrence of a text in a file.
func edit(ts *testscript.TestScript, args []string) {
	installation(ts).Edit(ts.MkAbs(args[0]), args[1], args[2])
}

// callMCP starts countersign-mcp as a host does. It prints the names of the tools, or one tool's result.
func callMCP(ts *testscript.TestScript, args []string) {
	ctx := context.Background()
	server := exec.Command(filepath.Join(testbed.Bin, "mcp"))
	server.Env = []string{"COUNTERSIGN_DIR=" + installation(ts).Public}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "script"}, nil).Connect(ctx, &mcp.CommandTransport{Command: server}, nil)
	ts.Check(err)
	defer session.Close()
	if len(args) == 1 {
		for tool, err := range session.Tools(ctx, nil) {
			ts.Check(err)
			fmt.Fprintln(ts.Stdout(), tool.Name)
		}
		return
	}
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: args[0], Arguments: json.RawMessage(args[1])})
	ts.Check(err)
	fmt.Fprintf(ts.Stdout(), "isError: %t\n%s\n", result.IsError, result.Content[0].(*mcp.TextContent).Text)
}
