package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/pkg/client"
)

const (
	// patience bounds an operation that the broker answers from its ledger.
	patience = 30 * time.Second
	// firstContact is how long wait tries a broker that it has never reached:
	// enough for a restart, without hanging on a wrong directory.
	firstContact = 5 * time.Second
)

func open(a client.Answer) bool { return a.Status == client.Pending || a.Status == client.Running }

// follow waits for a's outcome. If waiting fails it returns a, because an
// error in its place would hide the id of a request that may still run.
func follow(ctx context.Context, cmd *cobra.Command, c *client.Client, a client.Answer) client.Answer {
	if !open(a) || ctx.Err() != nil {
		return a
	}
	later, err := c.Wait(ctx, a.ID)
	if err != nil && ctx.Err() == nil {
		cmd.PrintErrf("%s: stopped waiting: %s\n", cmd.Root().Name(), display.Line(err.Error()))
	}
	if later.Status == "" {
		return a
	}
	later.Repeat = a.Repeat
	return later
}

func answerOf(cmd *cobra.Command, op func(context.Context, string) (client.Answer, error), id string) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), patience)
	defer cancel()
	a, err := op(ctx, id)
	if err != nil {
		return err
	}
	return cli.PrintAnswer(cmd, a)
}

func statusCommand(c *client.Client) *cobra.Command {
	return &cobra.Command{
		Use:     "status ID",
		Short:   "Show one of your requests, and exit with its code",
		Example: "  countersign-request status ID --json",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return answerOf(cmd, c.Status, args[0]) },
	}
}

func cancelCommand(c *client.Client) *cobra.Command {
	return &cobra.Command{
		Use:     "cancel ID",
		Short:   "Withdraw one of your pending requests, and exit with its code",
		Example: "  countersign-request cancel ID",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return answerOf(cmd, c.Cancel, args[0]) },
	}
}

func waitCommand(c *client.Client) *cobra.Command {
	var timeouts cli.Values
	cmd := &cobra.Command{
		Use:     "wait ID",
		Short:   "Wait for a request's outcome, also across a restart of the broker",
		Example: "  countersign-request wait ID --timeout 10m",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			timeout, err := duration(timeouts, "timeout")
			if err != nil {
				return err
			}
			ctx := cmd.Context()
			if len(timeouts) > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeout)
				defer cancel()
			}
			a, err := firstAnswer(ctx, c, args[0])
			if err != nil {
				return err
			}
			return cli.PrintAnswer(cmd, follow(ctx, cmd, c, a))
		},
	}
	cmd.Flags().Var(&timeouts, "timeout", "give up after this `duration`, such as 10m, and exit 5 (default: no limit)")
	return cmd
}

// firstAnswer returns a request's state. It soon gives up on a broker that it cannot reach, but waits out a rate limit until ctx ends.
func firstAnswer(ctx context.Context, c *client.Client, id string) (client.Answer, error) {
	first, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	a, err := c.Wait(first, id)
	if a.Status != "" {
		return a, nil
	}
	if first.Err() != nil && !limited(err) { // The time may have been too short for any reply.
		once, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		a, err = c.Status(once, id)
	}
	if limited(err) && ctx.Err() == nil {
		return c.Wait(ctx, id)
	}
	return a, err
}

// limited reports whether the broker refused an operation because the subject has used its allowance of them.
func limited(err error) bool {
	e, ok := errors.AsType[*client.Error](err)
	return ok && e.Reason == "rate_limited"
}

func listCommand(c *client.Client) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List your newest requests",
		Example: "  countersign-request list --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), patience)
			defer cancel()
			list, err := c.List(ctx)
			if err != nil {
				return err
			}
			var lines []string
			for _, a := range list.Requests {
				line := fmt.Sprintf("%s  %s  %-15s  %-7s  %s %s",
					a.ID, a.Created.UTC().Format(time.RFC3339), a.Action, a.Status, a.Reason, a.Effect)
				lines = append(lines, display.Line(strings.TrimSpace(line)))
			}
			if len(lines) == 0 {
				lines = []string{"you have made no requests"}
			}
			return cli.Print(cmd, list, strings.Join(lines, "\n"))
		},
	}
}

func grantsCommand(c *client.Client) *cobra.Command {
	return &cobra.Command{
		Use:     "grants",
		Short:   "List what you may ask for",
		Example: "  countersign-request grants",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), patience)
			defer cancel()
			g, err := c.Grants(ctx)
			if err != nil {
				return err
			}
			lines := []string{display.Line(fmt.Sprintf("subject %s, purpose %s", g.Subject, g.Purpose))}
			for _, grant := range g.Grants {
				resources := strings.TrimSpace(strings.Join(grant.Resources, ", ") + " " + grant.Currency)
				lines = append(lines, display.Line(fmt.Sprintf("  %-15s  %s  (approval: %s)", grant.Action, resources, grant.Approval)))
			}
			if len(g.Grants) == 0 {
				lines = append(lines, "  no grants: every request will be denied")
			}
			return cli.Print(cmd, g, strings.Join(lines, "\n"))
		},
	}
}
