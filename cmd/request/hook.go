package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/pkg/client"
)

// block is the only exit code that makes a host refuse a tool. After any other failure, or a timeout, the host runs it.
const block = cli.Usage

const defaultWait = 5 * time.Minute

// leastPause is the shortest wait before an operation that was rate limited is tried again.
const leastPause = 20 * time.Millisecond

func hookCommand(c *client.Client) *cobra.Command {
	var waits, timeouts cli.Values
	cmd := &cobra.Command{
		Use:   "hook claude-code|codex|gemini",
		Short: "Answer the hook that a host calls before each tool, from the policy",
		Long: `Answer the hook that a host calls before each tool, from the policy.

It reads the event on stdin, and asks the broker for host.use. It exits 0 if the
tool is allowed, or if Claude Code is to ask its user. In every other case it
exits 2 with a reason on stderr, which blocks the tool.`,
		Example:   "  countersign-request hook claude-code --wait 5m",
		ValidArgs: slices.Sorted(maps.Keys(hosts)),
		// Cobra would answer a host's --help with exit 0, which lets every tool through.
		DisableFlagParsing: true,
	}
	cmd.Flags().Var(&waits, "wait", "how long a held call waits for its approval: a `duration` up to 9m (default 5m), or for gemini 40s")
	cmd.Flags().Var(&timeouts, "host-timeout", "the `duration` after which the host gives up on the hook, if you have changed that; it bounds --wait")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 && (args[0] == "--help" || args[0] == "-h") { // No host is named, so this is a person asking for help.
			return cmd.Help()
		}
		signal.Ignore(syscall.SIGPIPE) // A write to a closed pipe must fail, and block, not end the process with another code.
		// These stay caught until the exit, so that a late one cannot change its code.
		ctx, _ := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
		h, err := hookFlags(cmd, args, &waits, &timeouts)
		if err == nil {
			h.client = c
			err = h.answer(ctx, cmd.InOrStdin(), cmd.OutOrStdout())
		}
		if err != nil {
			cmd.PrintErrf("Countersign blocked this: %s\n", display.Line(err.Error()))
			return block
		}
		return nil
	}
	return cmd
}

func hookFlags(cmd *cobra.Command, args []string, waits, timeouts *cli.Values) (h hook, err error) {
	flags := cmd.Flags()
	if err := flags.Parse(args); err != nil {
		return h, err
	}
	if flags.Changed("help") {
		cmd.PrintErr(cmd.Long, "\n\n", cmd.UsageString())
		return h, errors.New("--help gives no decision")
	}
	h.host = hosts[flags.Arg(0)]
	if flags.NArg() != 1 || h.permit == nil {
		return h, errors.New("name the host, as in 'countersign-request hook claude-code'; the others are codex and gemini")
	}

	timeout, badTimeout := duration(*timeouts, "host-timeout")
	wait, badWait := duration(*waits, "wait")
	longest := h.longestWait(cmp.Or(timeout, h.timeout))
	if len(*waits) == 0 {
		wait = min(defaultWait, longest)
	}
	switch {
	case badTimeout != nil || badWait != nil:
		return h, cmp.Or(badTimeout, badWait)
	case longest < 0:
		return h, fmt.Errorf("the host must give the hook at least %s", display.FormatSpan(timeout-longest))
	case wait > longest:
		return h, fmt.Errorf("--wait may be at most %s, because a host that tires of waiting runs the tool", display.FormatSpan(longest))
	}
	h.wait = wait
	return h, nil
}

// hook decides one event.
type hook struct {
	host
	client *client.Client
	wait   time.Duration // for an approval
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
	var result struct {
		Decision string
		Observed bool
	}
	err = json.Unmarshal(a.Result, &result)
	if err != nil || result.Decision != "allow" && result.Decision != "ask" {
		return fmt.Errorf("the answer to request %s holds no decision", a.ID)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A yes would skip the host's own prompt, so watching would allow more than having no hook does.
	// guard "observe: the host keeps its own prompts"
	if result.Observed && result.Decision == "allow" {
		return nil
	}
	return h.permit(out, result.Decision, "Countersign says "+result.Decision+" (request "+a.ID+")")
}

func catch(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("the hook failed: %v", p)
	}
}

// ask gives no key, so that each event is a new request and an approval answers one event.
func (h hook) ask(ctx context.Context, in io.Reader) (client.Answer, error) {
	call, err := h.readEventInTime(ctx, in)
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
