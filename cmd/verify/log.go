package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/pkg/audit"
)

// verified is the result for a log that verifies.
type verified struct {
	OK        bool   `json:"ok"`
	Origin    string `json:"origin"`
	Records   int64  `json:"records"`
	Root      string `json:"root"`
	Simulated int64  `json:"simulated"`
	Erased    int64  `json:"erased"`

	Rules     *ruleCounts    `json:"rules,omitempty"`
	Approvals *approvalCheck `json:"approvals,omitempty"`

	fault *audit.Fault // why it does not verify
}

type ruleCounts struct {
	Claims   int64 `json:"claims"`
	Approved int64 `json:"approved"`
	Since    int   `json:"earlier_checkpoints"`
}

func (v verified) String() string {
	text := fmt.Sprintf("ok: %d records verified, signed by %s, root %s", v.Records, display.Line(v.Origin), v.Root)
	if r := v.Rules; r != nil {
		text += fmt.Sprintf("\nrules: kept by all %d claims, of which %d spent an approval", r.Claims, r.Approved)
		if r.Since > 0 {
			text += fmt.Sprintf("\nhistory: it extends every earlier checkpoint given (%d)", r.Since)
		}
	}
	if v.Approvals != nil && v.Approvals.String() != "" {
		text += "\napprovals: " + display.Line(v.Approvals.String())
	}
	if v.Simulated > 0 {
		text += fmt.Sprintf("\nsimulated: %d of them were made with a simulator in place of a real provider", v.Simulated)
	}
	if v.Erased > 0 {
		text += fmt.Sprintf("\nerased: the arguments of %d of them, as the log records", v.Erased)
	}
	return text
}

func logCommand() *cobra.Command {
	return withApprovers(withSince(withKey(&cobra.Command{
		Use:   "log FILE --key broker.pub",
		Short: "Check that a log is exactly what the broker signed",
		Long: `Check that a log is exactly what the broker signed, and name the first bad
record if it is not. FILE may be - for standard input.

It also replays the rules: one claim for each effect, each approval spent within
its quorum, count and time, and nothing dispatched under an engaged switch.
It checks each passkey's countersignature too. Only --since shows a history
rewritten or rolled back by someone with the broker's key, and only --approvers
an approval that they made up.

Use a copy of broker.pub that whoever handed you the log could not replace.`,
		Example: `  countersign-verify log log.jsonl --key broker.pub
  countersign-broker export | countersign-verify log - --key broker.pub --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			v, err := verifyFile(cmd, args[0], io.Discard, nil)
			if err != nil {
				return err
			}
			return cli.Print(cmd, v, v.String())
		},
	})))
}

// verifyFile verifies a log, copying its text to tee, and reports a fault in it itself.
// It also checks the rules for the commands that take --since.
func verifyFile(cmd *cobra.Command, path string, tee io.Writer, visit func(audit.Record), types ...audit.Type) (verified, error) {
	keys, err := readKeys(cmd)
	if err != nil {
		return verified{}, err
	}
	earlier, err := earlierCheckpoints(cmd, keys)
	if err != nil {
		return verified{}, err
	}
	approvals, err := newApprovalCheck(cmd)
	if err != nil {
		return verified{}, err
	}
	var rules *ruleCounts
	s, err := readInput(cmd, path, func(in io.Reader) (audit.Summary, error) {
		in = io.TeeReader(in, tee)
		if cmd.Flag("since") == nil {
			return audit.Verify(in, keys, visit, types...)
		}
		s, err := audit.Replay(in, keys, earlier, func(r audit.Record) {
			approvals.add(r)
			if visit != nil && (len(types) == 0 || slices.Contains(types, r.Type)) {
				visit(r)
			}
		})
		if err == nil && approvals.fault != nil {
			err = approvals.fault
		}
		rules = &ruleCounts{s.Claims, s.Approved, len(earlier)}
		return s, err
	})
	if fault, ok := errors.AsType[*audit.Fault](err); ok {
		return verified{fault: fault}, reportFault(cmd, "log", fault)
	} else if err != nil {
		return verified{}, fmt.Errorf("%w; give a file written by 'countersign-broker export'", err)
	}
	v := verified{OK: true, Origin: s.Origin, Records: s.N, Root: s.Hash.String(), Simulated: s.Simulated, Erased: s.Erased, Rules: rules}
	if rules != nil {
		v.Approvals = approvals
	}
	return v, nil
}

func reportFault(cmd *cobra.Command, what string, fault *audit.Fault) error {
	cmd.PrintErrf("%s: the %s does not verify: %s\n", cmd.Root().Name(), what, display.Line(fault.Error()))
	if cli.JSON(cmd) {
		_ = cli.Print(cmd, struct { // The exit code says it, even if this cannot be written.
			OK bool `json:"ok"`
			*audit.Fault
		}{false, fault}, "")
	}
	return cli.Error
}
