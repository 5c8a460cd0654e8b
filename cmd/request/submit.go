package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/reasons"
	"countersign/pkg/action"
	"countersign/pkg/client"
)

func actionCommand(c *client.Client, spec action.Spec) *cobra.Command {
	cmd := &cobra.Command{
		Use:     spec.Name,
		Short:   spec.Summary,
		Example: "  countersign-request " + spec.Name + " " + spec.Example,
		Args:    cobra.ArbitraryArgs,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	read := cli.ArgFlags(flags, spec)
	// guard "door: request has no approver flag"
	var keys, waits cli.Values
	flags.Var(&keys, "key", "the same key always returns the same request; a new one makes a deliberate repeat")
	flags.Var(&waits, "wait", "wait up to this `duration`, such as 5m, for an approval and the outcome")

	cmd.RunE = func(cmd *cobra.Command, words []string) error {
		call, err := read(words)
		if err != nil {
			return err
		}
		key, err := only(keys, "key")
		if err != nil {
			return err
		}
		wait, err := duration(waits, "wait")
		if err != nil {
			return err
		}
		answer, err := c.Submit(cmd.Context(), call, key)
		if err != nil {
			return adviseRetry(err, spec, key)
		}
		if wait > 0 {
			ctx, cancel := context.WithTimeout(cmd.Context(), wait)
			defer cancel()
			answer = follow(ctx, cmd, c, answer)
		}
		return cli.PrintAnswer(cmd, answer)
	}
	return cmd
}

// only returns the value of a flag that may be given once, or "" if it was not given.
func only(v cli.Values, name string) (string, error) {
	switch {
	case len(v) == 0:
		return "", nil
	case len(v) > 1:
		return "", cli.Usagef("--%s was given more than once", name)
	case v[0] == "":
		return "", cli.Usagef("--%s is empty; give a value or leave it out", name)
	}
	return v[0], nil
}

func duration(v cli.Values, name string) (time.Duration, error) {
	text, err := only(v, name)
	if text == "" {
		return 0, err
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, cli.Usagef("--%s: %.40q is not a length of time; give a number and a unit, such as 30s or 5m", name, text)
	}
	return d, nil
}

// adviseRetry tells an agent whose reply was lost whether it can ask again.
func adviseRetry(err error, spec action.Spec, key string) error {
	e, ok := errors.AsType[*client.Error](err)
	if !ok || e.Reason != string(reasons.ReplyLost) {
		return err
	}
	const safe = "the broker's reply was lost, and it may have acted; repeating the same command is safe"
	switch {
	case spec.Read:
		e.Message = safe
	case key != "":
		e.Message = safe + ": the same --key returns the same request"
	case spec.Merge:
		e.Message = safe + " for ten minutes: it returns the earlier request. After that, look at 'countersign-request list' first"
	}
	return e
}
