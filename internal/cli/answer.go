package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/client"
)

// PrintAnswer shows a request's state and returns its exit code as an error, or nil if it is done.
func PrintAnswer(cmd *cobra.Command, a client.Answer) error {
	state := a.Reason
	if a.Effect != "" {
		state = string(a.Effect)
	}
	text := fmt.Sprintf("%s %s (%s)", a.ID, a.Status, state)
	if a.Repeat {
		text += ", repeat"
	}
	text += ": " + display.Line(a.Message)
	if len(a.Result) > 0 {
		text += "\n" + string(a.Result)
	}
	if err := Print(cmd, a, text); err != nil {
		return err
	}
	if exit := ExitOf(a); exit != Done {
		return exit
	}
	return nil
}

// ExitOf returns the exit code for a request's state.
func ExitOf(a client.Answer) Exit {
	switch a.Status {
	case client.Done:
		if a.Effect == client.Mismatch {
			return Error
		}
		return Done
	case client.Denied:
		return ExitFor(wire.Refusef(reasons.Reason(a.Reason), ""))
	case client.Pending, client.Running:
		return Pending
	case client.Failed:
		return Failed
	}
	return Unknown
}
