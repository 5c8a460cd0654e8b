package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/pkg/client"
)

// block is the only exit code that makes the host refuse a tool. After any other failure, or a timeout, the host runs it.
const block = cli.Usage

// The longest wait plus three step timeouts stays below the host's default timeout of ten minutes.
const (
	hookStep    = 15 * time.Second
	defaultWait = 5 * time.Minute
	longestWait = 9 * time.Minute
)

// leastPause is the shortest wait before an operation that was rate limited is tried again.
const leastPause = 20 * time.Millisecond

func hookCommand(c *client.Client) *cobra.Command {
	var waits cli.Values
	cmd := &cobra.Command{
		Use:   "hook claude-code",
		Short: "Answer a host's PreToolUse hook from the policy",
		Long: `Answer a host's PreToolUse hook from the policy.

It reads the event on stdin, and asks the broker for host.use. It exits 0 with
the decision allow or ask, and in every other case exits 2, which blocks the tool.`,
		Example:   "  countersign-request hook claude-code --wait 5m",
		ValidArgs: []string{"claude-code"},
		// Cobra would answer a host's --help with exit 0, which lets every tool through.
		DisableFlagParsing: true,
	}
	cmd.Flags().Var(&waits, "wait", "how long a held call waits for its approval: a `duration` up to 9m (default 5m)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 && (args[0] == "--help" || args[0] == "-h") { // No host is named, so this is a person asking for help.
			return cmd.Help()
		}
		signal.Ignore(syscall.SIGPIPE) // A write to a closed pipe must fail, and block, not end the process with another code.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
		defer stop()
		wait, err := hookFlags(cmd, args, &waits)
		if err == nil {
			err = hook{c, wait, hookStep}.answer(ctx, cmd.InOrStdin(), cmd.OutOrStdout())
		}
		if err != nil {
			cmd.PrintErrf("Countersign blocked this: %s\n", display.Line(err.Error()))
			return block
		}
		return nil
	}
	return cmd
}

func hookFlags(cmd *cobra.Command, args []string, waits *cli.Values) (time.Duration, error) {
	flags := cmd.Flags()
	if err := flags.Parse(args); err != nil {
		return 0, err
	}
	if flags.Changed("help") {
		cmd.PrintErr(cmd.Long, "\n\n", cmd.UsageString())
		return 0, errors.New("--help gives no decision")
	}
	if flags.NArg() != 1 || flags.Arg(0) != "claude-code" {
		return 0, errors.New("name the host, as in 'countersign-request hook claude-code'")
	}
	if len(*waits) == 0 {
		return defaultWait, nil
	}
	wait, err := duration(*waits, "wait")
	if wait > longestWait {
		return 0, errors.New("--wait may be at most 9m, because a host that tires of waiting runs the tool")
	}
	return wait, err
}

// hook decides one event.
type hook struct {
	client *client.Client
	wait   time.Duration // for an approval
	step   time.Duration // for each of reading the event, submitting and canceling
}

// answer writes the host's decision. Any error means that the tool must not run. A panic becomes an error.
func (h hook) answer(ctx context.Context, in io.Reader, out io.Writer) (err error) {
	defer catch(&err)
	a, err := h.ask(ctx, in)
	if err != nil {
		return err
	}
	if cli.ExitOf(a) != cli.Done {
		return fmt.Errorf("request %s is %s (%s): %s", a.ID, a.Status, a.Reason, a.Message)
	}
	var result struct{ Decision string }
	err = json.Unmarshal(a.Result, &result)
	if err != nil || result.Decision != "allow" && result.Decision != "ask" {
		return fmt.Errorf("the answer to request %s holds no decision", a.ID)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return json.NewEncoder(out).Encode(map[string]any{"hookSpecificOutput": map[string]string{
		"hookEventName":            "PreToolUse",
		"permissionDecision":       result.Decision,
		"permissionDecisionReason": "Countersign says " + result.Decision + " (request " + a.ID + ")",
	}})
}

func catch(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("the hook failed: %v", p)
	}
}

// ask gives no key, so that each event is a new request and an approval answers one event.
func (h hook) ask(ctx context.Context, in io.Reader) (client.Answer, error) {
	call, err := readEventWithin(ctx, h.step, in)
	if err != nil {
		return client.Answer{}, err
	}
	// A signal does not cut this short: without the id, a held request could not be withdrawn.
	submit, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.step)
	defer cancel()
	a, err := h.client.Submit(submit, call, "")
	if err != nil || !open(a) {
		return a, err
	}
	wait, cancel := context.WithTimeout(ctx, h.wait)
	defer cancel()
	later, err := h.client.Wait(wait, a.ID)
	if err == nil && !open(later) {
		return later, nil
	}
	why := fmt.Sprintf("nobody approved it within %s", h.wait)
	switch {
	case ctx.Err() != nil:
		why = context.Cause(ctx).Error()
	case limited(err) || err != nil && wait.Err() == nil:
		why = fmt.Sprintf("its approval could not be awaited (%v)", err)
	}
	return h.withdraw(ctx, a.ID, why)
}

// withdraw cancels a request that nobody waits for any more, unless its approval came at the last moment.
func (h hook) withdraw(ctx context.Context, id, why string) (client.Answer, error) {
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.step)
	defer cancel()
	a, err := h.client.Cancel(last, id)
	for limited(err) {
		if inTime := backOff(last, err); !inTime {
			break
		}
		a, err = h.client.Cancel(last, id)
	}
	if e, ok := errors.AsType[*client.Error](err); ok && e.Reason == "not_pending" {
		return h.client.Wait(last, id)
	}
	if err != nil {
		return a, fmt.Errorf("%s, and request %s could not be canceled: %w", why, id, err)
	}
	return a, fmt.Errorf("%s, so request %s is canceled; ask the user before trying again", why, id)
}

// backOff waits until a rate limit's error says to try again. It returns false if ctx ends first.
func backOff(ctx context.Context, err error) bool {
	pause := leastPause
	if e, ok := errors.AsType[*client.Error](err); ok {
		pause = max(pause, time.Until(e.RetryAt))
	}
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
