package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/mod/sumdb/note"

	"countersign/internal/cli"
	"countersign/internal/plain"
	"countersign/pkg/audit"
)

const maxKeyFile = 64 << 10

// verified is the result for a log that holds.
type verified struct {
	OK        bool   `json:"ok"`
	Origin    string `json:"origin"`
	Records   int64  `json:"records"`
	Root      string `json:"root"`
	Simulated int64  `json:"simulated"`
	Erased    int64  `json:"erased"`

	Rules *replayed `json:"rules,omitempty"`

	fault *audit.Fault // why it does not hold
}

type replayed struct {
	Claims   int64 `json:"claims"`
	Approved int64 `json:"approved"`
	Since    int   `json:"earlier_checkpoints"`
}

func (v verified) String() string {
	text := fmt.Sprintf("ok: %d records verified, signed by %s, root %s", v.Records, plain.Line(v.Origin), v.Root)
	if r := v.Rules; r != nil {
		text += fmt.Sprintf("\nrules: kept by all %d claims, of which %d spent an approval", r.Claims, r.Approved)
		if r.Since > 0 {
			text += fmt.Sprintf("\nhistory: it extends every earlier checkpoint given (%d)", r.Since)
		}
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
	return withSince(withKey(&cobra.Command{
		Use:   "log FILE --key broker.pub",
		Short: "Check that a log is exactly what the broker signed",
		Long: `Check that a log is exactly what the broker signed, and name the first bad
record if it is not. FILE may be - for standard input.

It also replays the rules: one claim for each effect, each approval spent within
its quorum, count and time, and nothing dispatched under an engaged switch.
Only --since shows a history rewritten or rolled back by someone with the key.

Use a copy of broker.pub that whoever handed you the log could not replace.`,
		Example: `  countersign-verify log log.jsonl --key broker.pub
  countersign-broker export | countersign-verify log - --key broker.pub --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			v, err := verifyFile(cmd, args[0], nil)
			if err != nil {
				return err
			}
			return cli.Print(cmd, v, v.String())
		},
	}))
}

// withKey gives a command the arguments that verifyFile needs.
func withKey(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	cmd.Flags().String("key", "", "the `file` that holds the broker's public keys (required)")
	_ = cmd.MarkFlagRequired("key") // The flag exists.
	return cmd
}

// verifyFile verifies a log, and reports a fault in it itself.
func verifyFile(cmd *cobra.Command, path string, visit func(audit.Record), types ...audit.Type) (verified, error) {
	keys, err := readKeys(cmd.Flag("key").Value.String())
	if err != nil {
		return verified{}, fmt.Errorf("--key: %w", err)
	}
	in, err := openInput(cmd, path)
	if err != nil {
		return verified{}, fmt.Errorf("%w; give a file written by 'countersign-broker export'", err)
	}
	defer func() { _ = in.Close() }()
	s, rules, err := checkLog(cmd, in, keys, visit, types)
	if fault, ok := errors.AsType[*audit.Fault](err); ok {
		return verified{fault: fault}, reportFault(cmd, "log", fault)
	}
	return verified{OK: err == nil, Origin: s.Origin, Records: s.N, Root: s.Hash.String(), Simulated: s.Simulated, Erased: s.Erased, Rules: rules}, err
}

// checkLog replays the rules for the log command. The others report on a signed log whatever it records.
func checkLog(cmd *cobra.Command, in io.Reader, keys note.Verifiers, visit func(audit.Record), types []audit.Type) (audit.Summary, *replayed, error) {
	in, done := withProgress(cmd, in)
	defer done()
	if cmd.Name() != "log" {
		s, err := audit.Verify(in, keys, visit, types...)
		return s, nil, err
	}
	earlier, err := earlierCheckpoints(cmd, keys)
	if err != nil {
		return audit.Summary{}, nil, errors.New("--since: " + err.Error()) // Not wrapped: it is no fault of the log's.
	}
	s, err := audit.Replay(in, keys, earlier, visit, types...)
	return s, &replayed{s.Claims, s.Approved, len(earlier)}, err
}

func openInput(cmd *cobra.Command, path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(path)
}

func reportFault(cmd *cobra.Command, what string, fault *audit.Fault) error {
	cmd.PrintErrf("%s: the %s does not verify: %s\n", cmd.Root().Name(), what, plain.Line(fault.Error()))
	if cli.JSON(cmd) {
		_ = cli.Print(cmd, struct { // The exit code says it, even if this cannot be written.
			OK bool `json:"ok"`
			*audit.Fault
		}{false, fault}, "")
	}
	return cli.Error
}

func readKeys(path string) (note.Verifiers, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxKeyFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxKeyFile {
		return nil, fmt.Errorf("%s is over 64 KiB, so it is not broker.pub", path)
	}
	keys, err := audit.ParseKeys(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return keys, nil
}
