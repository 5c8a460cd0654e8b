package main

import (
	"bufio"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"countersign/pkg/audit"
)

// maxDocument is the size of the largest file of keys, results or an assessment.
const maxDocument = 1 << 20

// readInput gives use a file, or standard input for -, as UTF-8. A byte order mark, which Windows adds, may say that it is UTF-16.
func readInput[T any](cmd *cobra.Command, path string, use func(io.Reader) (T, error)) (result T, err error) {
	in := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return result, err
		}
		defer func() { _ = f.Close() }()
		in = f
	}
	in, done := withProgress(cmd, in)
	defer done()
	return use(transform.NewReader(bufio.NewReaderSize(in, 256<<10), unicode.BOMOverride(transform.Nop)))
}

func readDocument(cmd *cobra.Command, path string) ([]byte, error) {
	return readInput(cmd, path, func(in io.Reader) ([]byte, error) {
		data, err := io.ReadAll(io.LimitReader(in, maxDocument+1))
		if len(data) > maxDocument {
			return nil, fmt.Errorf("%s is over 1 MiB, which is the limit; check that it is the right file", path)
		}
		return data, err
	})
}

// withKey gives a command its FILE and --key.
func withKey(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	cmd.Flags().String("key", "", "the `file` that holds the broker's public keys (required)")
	_ = cmd.MarkFlagRequired("key") // The flag exists.
	return cmd
}

func readKeys(cmd *cobra.Command) (note.Verifiers, error) {
	path := cmd.Flag("key").Value.String()
	data, err := readDocument(cmd, path)
	if err != nil {
		return nil, fmt.Errorf("--key: %w", err)
	}
	keys, err := audit.ParseKeys(data)
	if err != nil {
		return nil, fmt.Errorf("--key %s: %w", path, err)
	}
	return keys, nil
}
