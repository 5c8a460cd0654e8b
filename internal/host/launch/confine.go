package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/disk"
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

	confinedRequest = confinedBin + "/countersign-request"
)

// ConfiningCommand returns a command line that runs this program again, to call Confined for argv.
// A second process is needed because a sandbox has the account of the process that makes it,
// and this one must stay root to end the run. The config may be nil.
func ConfiningCommand(c *config.Config, workspace string, argv []string) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	words := []string{self, "run", "confined", "--workspace", workspace}
	if c != nil {
		for _, path := range hiddenPaths(c, workspace) {
			words = append(words, "--hide", path)
		}
	}
	return slices.Concat(words, []string{"--"}, argv), nil
}

// hiddenPaths returns the broker's own files, and every workspace but the given one.
func hiddenPaths(c *config.Config, workspace string) []string {
	roots := map[string]bool{}
	p, _, _ := c.LoadPolicy(c.Policy) // Without a policy, the config's paths are still hidden.
	if p != nil {
		for _, w := range p.Workspaces {
			roots[w.Root] = true
		}
	}
	others := slices.DeleteFunc(c.Hidden(p, ""), func(path string) bool { return path == workspace })
	return sandbox.RealPaths(others, roots)
}

// Confined runs a command in the sandbox, under this process's account, and returns its exit code.
func Confined(ctx context.Context, workspace string, hide, argv []string) (code int, err error) {
	spec, err := confinement(workspace, argv)
	if err != nil {
		return 0, fmt.Errorf("%w; the subject's account (uid %d) must be able to reach it", err, account.Self())
	}
	spec.Hide = hide
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, relayed...)
	p, err := sandbox.Start(ctx, spec)
	if err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			_ = p.Signal(s.(syscall.Signal)) // It may have exited.
		}
	}()
	return p.Wait().Code, nil
}

// confinement opens all that the agent may see. The files stay open until this process exits.
func confinement(workspace string, argv []string) (sandbox.Spec, error) {
	spec := sandbox.Spec{Argv: argv, Dir: "/tmp", Env: confinedEnvironment(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, UnixSockets: true}
	var errs []error
	mount := func(source, path string) {
		f, err := os.Open(source)
		errs = append(errs, err)
		spec.Binds = append(spec.Binds, sandbox.Bind{Source: f, Path: path})
	}
	// Mount the socket's folder, because a restart of the broker replaces the socket.
	sockets := filepath.Dir(wire.AgentSocket)
	mount(filepath.Join(wire.Dir(), sockets), filepath.Join(confinedDir, sockets))

	self, err := os.Executable()
	if err != nil {
		return spec, err
	}
	request := filepath.Join(filepath.Dir(self), strings.TrimSuffix(filepath.Base(self), "broker")+"request")
	mount(request, confinedRequest)

	var root string // the workspace, with its links resolved
	if workspace != "" {
		folder, err := files.OpenRoot(workspace)
		if err != nil {
			return spec, fmt.Errorf("workspace_unavailable: cannot open the workspace %s", workspace)
		}
		root, err = filepath.EvalSymlinks(workspace)
		if err != nil {
			return spec, err
		}
		spec.Binds = append(spec.Binds, sandbox.Bind{Source: folder, Path: root, Writable: true})
		spec.Dir, _ = syscall.Getwd()
		if !disk.Within(spec.Dir, root) {
			spec.Dir = root
		}
	}

	if argv[0] == "countersign-request" {
		spec.Path = confinedRequest
		return spec, errors.Join(errs...)
	}
	program, err := locate(argv[0], workspace, root)
	if err != nil {
		return spec, err
	}
	spec.Path = program
	if !disk.Within(program, root, "/usr", "/bin", "/sbin") {
		spec.Path = filepath.Join(confinedCmd, filepath.Base(program))
		mount(program, spec.Path)
	}
	return spec, errors.Join(errs...)
}

// confinedEnvironment is this process's environment, with the paths that apply inside the sandbox.
func confinedEnvironment() []string {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return name == "PATH" || name == "HOME" || name == "COUNTERSIGN_DIR"
	})
	return append(env, "PATH="+confinedBin+":"+process.Path, "HOME=/tmp", "COUNTERSIGN_DIR="+confinedDir)
}

// locate returns the file that a command's name means outside the sandbox. It follows no link in the
// workspace: the agent could plant one there to have any file mounted on its next run.
func locate(name, workspace, root string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	path, err = filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if disk.Within(path, workspace) {
		path = filepath.Join(root, strings.TrimPrefix(path, filepath.Clean(workspace)))
	}
	if disk.Within(path, root) {
		return path, nil
	}
	return filepath.EvalSymlinks(path)
}
