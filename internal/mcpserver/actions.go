package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/client"
)

const cancelTool = "request_cancel"

var (
	keyArg = action.Arg{Name: "key", Help: "your own name for this request: the same key always returns the same request, " +
		"so a retry with it is safe, and a new one makes a deliberate repeat"}
	idArg = action.Arg{Name: "id", Help: "the request's id", Required: true}
	// The default is below the minute after which many clients give up on a call.
	secondsArg = action.Arg{Name: "seconds", Help: "how long to wait, from 1 to 600; by default 45"}
)

// toolName has no dot, which model APIs refuse.
func toolName(spec action.Spec) string { return strings.ReplaceAll(spec.Name, ".", "_") }

func actionTool(c *client.Client, spec action.Spec) tool {
	return tool{
		name: toolName(spec), summary: spec.Summary + ".", read: spec.Read,
		args: append(slices.Clone(spec.Args), keyArg),
		run: func(ctx context.Context, args action.Args, tell progress) (any, error) {
			key := args.Get(keyArg.Name)
			delete(args, keyArg.Name)
			call, err := action.Call{Action: spec.Name, Args: args}.Canonical()
			if err != nil {
				return nil, err
			}
			return submit(ctx, c, call, key, tell, false)
		},
	}
}

func followTools(c *client.Client) []tool {
	brief := func(run func(ctx context.Context, id string) (any, error)) func(context.Context, action.Args, progress) (any, error) {
		return func(ctx context.Context, args action.Args, _ progress) (any, error) {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			return run(ctx, args.Get(idArg.Name))
		}
	}
	return []tool{
		{
			name: "request_status", summary: "Show one of your requests.", args: []action.Arg{idArg}, read: true,
			run: brief(func(ctx context.Context, id string) (any, error) { return c.Status(ctx, id) }),
		},
		{
			name: "request_wait", args: []action.Arg{idArg, secondsArg}, read: true,
			summary: "Wait for the outcome of a request that is pending or running. If it still is afterwards, call this again.",
			run: func(ctx context.Context, args action.Args, tell progress) (any, error) {
				seconds, err := strconv.Atoi(cmp.Or(args.Get(secondsArg.Name), "45"))
				if err != nil || seconds < 1 || seconds > 600 {
					return nil, errors.New("seconds must be a whole number from 1 to 600")
				}
				ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
				defer cancel()
				return await(ctx, c, client.Answer{ID: args.Get(idArg.Name)}, tell)
			},
		},
		{
			name: cancelTool, summary: "Withdraw one of your pending requests.", args: []action.Arg{idArg},
			run: brief(func(ctx context.Context, id string) (any, error) { return c.Cancel(ctx, id) }),
		},
		{
			name: "request_list", summary: "List your newest requests.", read: true,
			run: brief(func(ctx context.Context, _ string) (any, error) {
				list, err := c.List(ctx)
				for i, a := range list.Requests {
					list.Requests[i] = reworded(a)
				}
				return list, err
			}),
		},
		{
			name: "request_grants", summary: "List what you may ask for.", read: true,
			run: brief(func(ctx context.Context, _ string) (any, error) { return c.Grants(ctx) }),
		},
	}
}
