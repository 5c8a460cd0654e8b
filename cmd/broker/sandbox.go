package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/account"
	"countersign/internal/worker/sandbox"
)

func sandboxCommand() *cobra.Command {
	return &cobra.Command{
		Use: "sandbox", Short: "Try the sandbox, and report what this host enforces", Args: cobra.NoArgs,
		Long: `Try the sandbox, and report what this host enforces and how to fix the rest.

Root tries it as the broker's account. Without a config or its state_dir, it is
tried as the caller. Exits 1 if no program or plugin would be started.`,
		Example: "  countersign-broker sandbox --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c, err := loadConfig(cmd); c != nil {
				if err := account.BecomeOwner(c.StateDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			} else if cmd.Flag("config").Changed {
				return err
			}
			r := sandbox.Probe()
			if err := cli.Print(cmd, r, describeSandbox(r)); err != nil {
				return err
			}
			if r.Usable() {
				return nil
			}
			return cli.Error
		},
	}
}

func describeSandbox(r sandbox.Report) string {
	lines := []string{fmt.Sprintf("level %s, for uid %d", r.Level, r.UID)}
	row := func(name string, enforced bool, detail string) {
		if enforced {
			lines = append(lines, fmt.Sprintf("%-16s yes  %s", name, detail))
		} else {
			lines = append(lines, fmt.Sprintf("%-16s no", name))
		}
	}
	row("namespaces", r.Namespaces, r.Bubblewrap)
	row("landlock", r.Landlock > 0, fmt.Sprint("ABI ", r.Landlock))
	row("seccomp", r.Seccomp, "a list of denied calls")
	row("cpu limit", r.CPU, "for each process")
	row("memory limit", r.Memory, "for each process, private memory only")
	row("file size limit", r.FileSize, "for each file")
	row("process limit", r.Processes, "for the whole tree, threads included")
	row("total memory", r.TotalMemory, "for the whole tree, in a cgroup")
	row("own sockets", r.OwnSockets, "a program can talk to itself over Unix sockets")
	if !r.Usable() {
		lines = append(lines, "a broker under this account starts no program and no plugin:")
	}
	return strings.Join(append(lines, r.Problems...), "\n")
}
