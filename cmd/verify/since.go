package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/mod/sumdb/note"

	"countersign/pkg/audit"
)

func withSince(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArray("since", nil, "an earlier checkpoint, export or receipt, or a folder of checkpoints, that the log must extend (a `path`; may be repeated)")
	return cmd
}

// earlierCheckpoints reads all that --since names. Every checkpoint in a folder
// counts, since whoever rewrote the log would go on shipping ones that agree with it.
func earlierCheckpoints(cmd *cobra.Command, keys note.Verifiers) (all []audit.Checkpoint, err error) {
	names, _ := cmd.Flags().GetStringArray("since") // None, for a command without the flag.
	for _, name := range names {
		paths := []string{name}
		if entries, err := os.ReadDir(name); err == nil {
			paths = nil
			for _, e := range entries {
				if filepath.Ext(e.Name()) == ".checkpoint" {
					paths = append(paths, filepath.Join(name, e.Name()))
				}
			}
		}
		if paths == nil {
			return nil, fmt.Errorf("--since %s holds no .checkpoint file; check that it is mounted, and the broker's log for failures to ship", name)
		}
		for _, path := range paths {
			c, err := readInput(cmd, path, func(in io.Reader) (audit.Checkpoint, error) { return audit.ReadCheckpoint(in, keys) })
			if err != nil {
				return nil, fmt.Errorf("--since %s: %w", path, err)
			}
			all = append(all, c)
		}
	}
	return all, nil
}
