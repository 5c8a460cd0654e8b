package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/disk"
	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/workspace/files"
	"countersign/internal/worker/workspace/process"
)

// Where a confined agent finds what it is given.
const (
	confinedDir = "/run/countersign"
	confinedBin = "/countersign/bin"
	confinedCmd = "/countersign/command"
)

// confining returns the command that puts argv in the sandbox. It is this
// program again: the sandbox has its maker's account, and root must stay to end the run.
func confining(cmd *cobra.Command, run operator.Run, argv []string) ([]string, error) {
	self, err := os.Executable()
	words := []string{self, "run", "confined", "--workspace", run.Root}
	// An account that cannot read these files has nothing of them to hide.
	if c, _ := loadConfig(cmd); c != nil {
		p, _, _ := c.LoadPolicy(c.Policy)
		roots := map[string]bool{}
		if p != nil {
			for _, w := range p.Workspaces {
				roots[w.Root] = true
			}
		}
		others := slices.DeleteFunc(c.Hidden(p, ""), func(path string) bool { return path == run.Root })
		for _, path := range sandbox.RealPaths(others, roots) {
			words = append(words, "--hide", path)
		}
	}
	return slices.Concat(words, []string{"--"}, argv), err
}

// runConfinedCommand is the second half of 'run exec --confine'. It has no more rights than its caller.
func runConfinedCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "confined -- CMD [ARG...]", Hidden: true, Args: cobra.MinimumNArgs(1)}
	root := cmd.Flags().String("workspace", "", "the one folder that it may change")
	hide := cmd.Flags().StringArray("hide", nil, "a path to keep out of its sight")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		spec, err := confinement(*root, argv)
		if err != nil {
			return fmt.Errorf("%w; the subject's account (uid %d) must be able to reach it", err, caller)
		}
		spec.Hide = *hide
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, relayed...)
		p, err := sandbox.Start(cmd.Context(), spec)
		if err != nil {
			return err
		}
		go func() {
			for s := range signals {
				_ = p.Signal(s.(syscall.Signal)) // It may have exited.
			}
		}()
		return cli.Exit(p.Wait().Code)
	}
	return cmd
}

// confinement opens all that the agent may see. The files last as long as this process.
func confinement(root string, argv []string) (sandbox.Spec, error) {
	spec := sandbox.Spec{Argv: argv, Dir: "/tmp", Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, UnixSockets: true}
	var errs []error
	show := func(source, path string) {
		f, err := os.Open(source)
		errs, spec.Binds = append(errs, err), append(spec.Binds, sandbox.Bind{Source: f, Path: path})
	}
	// The folder rather than the socket, which a restart of the broker replaces.
	sockets := filepath.Dir(wire.AgentSocket)
	show(filepath.Join(wire.Dir(), sockets), filepath.Join(confinedDir, sockets))

	self, err := os.Executable()
	if err != nil {
		return spec, err
	}
	request := filepath.Join(filepath.Dir(self), strings.TrimSuffix(filepath.Base(self), "broker")+"request")
	show(request, confinedBin+"/countersign-request")

	named := root
	if root != "" {
		folder, err := files.OpenRoot(root)
		if err != nil {
			return spec, fmt.Errorf("workspace_unavailable: cannot open the workspace %s", root)
		}
		if root, err = filepath.EvalSymlinks(root); err != nil {
			return spec, err
		}
		spec.Binds = append(spec.Binds, sandbox.Bind{Source: folder, Path: root, Writable: true})
		if spec.Dir, _ = syscall.Getwd(); !disk.Within(spec.Dir, root) {
			spec.Dir = root
		}
	}

	if spec.Path = confinedBin + "/countersign-request"; argv[0] != "countersign-request" {
		if spec.Path, err = locate(argv[0], named, root); err != nil {
			return spec, err
		}
		if !disk.Within(spec.Path, root, "/usr", "/bin", "/sbin") {
			outside := spec.Path
			spec.Path = filepath.Join(confinedCmd, filepath.Base(outside))
			show(outside, spec.Path)
		}
	}

	own := []string{"PATH=" + confinedBin + ":" + process.Path, "HOME=/tmp", "COUNTERSIGN_DIR=" + confinedDir}
	spec.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return name == "PATH" || name == "HOME" || name == "COUNTERSIGN_DIR"
	}), own...)
	return spec, errors.Join(errs...)
}

// locate returns the file that a command's name means outside the sandbox. It follows
// no link in the workspace, with which the agent could have a file brought in on its next run.
func locate(name, named, root string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if disk.Within(path, named) {
		path = filepath.Join(root, strings.TrimPrefix(path, filepath.Clean(named)))
	}
	if err != nil || disk.Within(path, root) {
		return path, err
	}
	return filepath.EvalSymlinks(path)
}
