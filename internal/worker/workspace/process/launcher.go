package process

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"countersign/internal/host/account"
	"countersign/internal/host/disk"
	"countersign/internal/request/attach"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/proxy/inside"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/policy"
)

// Host is what the effect needs from outside its worker. A worker can read only its workspace, and
// cannot start a sandbox: the kernel lets no process under Landlock mount anything.
type Host interface {
	// Probe says what sandbox there is.
	Probe(context.Context) (sandbox.Report, error)
	// OpenInstalled opens a program outside the workspace, which neither the agent nor its programs can change.
	OpenInstalled(ctx context.Context, path string) (*os.File, error)
	// Run returns when the program's whole tree is gone. After any error but errRunLost, nothing ran.
	Run(context.Context, Program) (Exit, error)
}

var (
	errNotInstalled = errors.New("there is no such executable")
	errChangeable   = errors.New("the executable could be changed")
	errRunLost      = errors.New("it is not known whether the program ran")
)

// Program is the part of a sandbox that the effect chooses.
type Program struct {
	Path, Dir string
	Argv, Env []string
	Files     []sandbox.File
	Workspace *os.File // the folder in which the files were read, or nil

	Stdin, Stdout, Stderr *os.File // pipes; Stdin may be nil
}

// Exit is how a program ended.
type Exit struct {
	sandbox.Exit
	TimedOut, OverDisk bool
}

// Launcher is the Host of one job, in the broker's own process. It takes the mounts and
// the limits from the job, so a worker can ask for no more than the grant gives.
type Launcher struct {
	Job           effect.Job
	SingleAccount bool
	Store         space.Store
	Proxy         Proxy
}

// Proxy gives a program its caller's network.
type Proxy interface {
	Network(policy.Caller) attach.Network
	// ServeFor is the proxy on a sandbox's socket until ctx ends.
	ServeFor(ctx context.Context, who policy.Caller, socket *os.File, authority string)
}

// Probe implements Host.
func (Launcher) Probe(context.Context) (sandbox.Report, error) { return sandbox.Probe(), nil }

// OpenInstalled implements Host.
func (l Launcher) OpenInstalled(_ context.Context, path string) (*os.File, error) {
	f, err := openKind(os.Stat, os.OpenFile, path, 0)
	if err != nil {
		return nil, errNotInstalled
	}
	if err := l.checkInstalled(f, path); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func (l Launcher) checkInstalled(f *os.File, path string) error {
	at, err := location(f)
	if err != nil {
		return errNotInstalled
	}
	info, err := f.Stat()
	// guard "workers: a hidden file is not opened as a program"
	if err != nil || !runnable(info) || disk.Within(at, sandbox.RealPaths(l.Job.Hidden, l.Job.Roots)...) {
		return errNotInstalled
	}
	if l.Job.Root != "" {
		if root, err := disk.Locate(l.Job.Root); disk.Within(at, root) && err == nil {
			return errChangeable
		}
	}
	if !l.SingleAccount && (canChange(l.Job.UID, path) || canChange(account.Self(), path)) {
		return errChangeable
	}
	return nil
}

func canChange(uid uint32, path string) bool {
	through, err := account.AccessOf(uid).Change(path)
	return through != "" || err != nil
}

func timeoutOf(job effect.Job) time.Duration {
	return time.Duration(job.Options.Ceilings["timeout"]) * time.Millisecond
}

// Run implements Host.
func (l Launcher) Run(ctx context.Context, p Program) (Exit, error) {
	spec, err := l.spec(p)
	if err != nil {
		return Exit{}, err
	}
	defer func() {
		for _, b := range spec.Binds {
			_ = b.Source.Close()
		}
	}()
	if err := l.addFolders(&spec, p.Workspace); err != nil {
		return Exit{}, err
	}
	disk, err := l.Store.New(&spec)
	if err != nil {
		return Exit{}, err
	}
	defer disk.Close()
	if err := l.addLasting(&spec, disk); err != nil {
		return Exit{}, err
	}
	var authority string
	// guard "programs: the network needs its grant"
	if l.Job.Options.Flags["network"] {
		authority, err = inside.Connect(&spec, l.Proxy.Network(l.Job.Caller))
		if err != nil {
			return Exit{}, err
		}
	}

	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	started, err := sandbox.Start(ctx, spec)
	if err != nil {
		return Exit{}, err
	}
	if started.Socket != nil {
		helpers.Go(func() {
			defer started.Socket.Close()
			l.Proxy.ServeFor(ctx, l.Job.Caller, started.Socket, authority)
		})
	}
	helpers.Go(func() { disk.Watch(ctx, l.Job.Options.Ceilings["max_disk"], func() { stop(errDisk) }) })
	timer := time.AfterFunc(timeoutOf(l.Job), func() { stop(errTimeout) })
	defer timer.Stop()

	exit := Exit{Exit: started.Wait()}
	exit.TimedOut, exit.OverDisk = errors.Is(context.Cause(ctx), errTimeout), errors.Is(context.Cause(ctx), errDisk)
	if exit.OverDisk {
		disk.ClearHome()
	}
	return exit, nil
}

func (l Launcher) spec(p Program) (sandbox.Spec, error) {
	ceilings := l.Job.Options.Ceilings
	least, err := leastLevel(l.Job.Options)
	return sandbox.Spec{
		Path: p.Path, Dir: p.Dir, Argv: p.Argv, Env: p.Env, Files: p.Files, Stdin: p.Stdin, Stdout: p.Stdout, Stderr: p.Stderr,
		Hide: sandbox.RealPaths(l.Job.Hidden, l.Job.Roots), Min: least,
		// To the sandbox zero is no limit, which a ceiling of zero must never become.
		Limits: sandbox.Limits{
			CPU:         time.Duration(max(ceilings["max_cpu"], 1)) * time.Millisecond,
			Memory:      max(ceilings["max_memory"], 1),
			FileSize:    max(ceilings["max_file_size"], 1),
			TotalMemory: max(ceilings["max_total_memory"], 1),
			Processes:   1 + int(min(ceilings["max_children"], 1<<22)),
		},
	}, err
}
