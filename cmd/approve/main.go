// Countersign-approve is the operator's program: it shows what waits for a
// person and hands their answer to the broker. It cannot check a code itself,
// so the operator's account alone approves only where the policy says that it may.
package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

// patience bounds one operation, which may include a code check and the effect itself.
const patience = 5 * time.Minute

func main() { os.Exit(cli.Run(newRoot(broker(wire.Dir())), os.Args[1:])) }

func newRoot(b broker) *cobra.Command {
	root := approveCommand(b)
	root.CompletionOptions.HiddenDefaultCmd = true
	root.AddCommand(listCommand(b), showCommand(b), sendCommand(b), denyCommand(b),
		settleCommand(b), revokeCommand(b), watchCommand(b), awayCommand(b))
	return root
}

// broker is the public directory of the broker to talk to.
type broker string

func call[T any](ctx context.Context, b broker, m operator.Message) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var reply T
	err := operator.Call(ctx, string(b), m, &reply)
	if reasonOf(err) == string(reasons.ReplyLost) && (m.Op == "queue" || m.Op == "show") {
		err = wire.Errorf(reasons.NoReply, "the broker did not answer; nothing was changed, so try again")
	}
	return reply, err
}

func reasonOf(err error) string {
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e.Reason
	}
	return ""
}

// requiredFlag adds a string flag that must be given.
func requiredFlag(cmd *cobra.Command, value *string, name, help string) {
	cmd.Flags().StringVar(value, name, "", help+" (required)")
	_ = cmd.MarkFlagRequired(name) // The flag exists.
}
