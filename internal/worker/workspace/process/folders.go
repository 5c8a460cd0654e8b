package process

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"countersign/internal/host/disk"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/internal/worker/workspace/files"
)

// addFolders gives a sandbox its workspace, unless that is nil, and its grant's mounts. The caller closes their sources.
func (l Launcher) addFolders(spec *sandbox.Spec, workspace *os.File) error {
	if workspace != nil {
		bind, err := l.bind(workspace)
		if err != nil {
			return err
		}
		spec.Binds = append(spec.Binds, bind)
	}
	spec.Links = map[string]string{}
	for _, named := range l.Job.Options.Words["mounts"] {
		named = filepath.Clean(named)
		folder, err := files.OpenRoot(named)
		if err != nil {
			return fmt.Errorf("the mount %s is no folder that the broker can read, or lies behind a link that is not root's", named)
		}
		path, err := location(folder)
		// guard "programs: a mount shows nothing that is hidden"
		if err == nil && disk.Within(path, spec.Hide...) {
			err = fmt.Errorf("the mount %s lies among the broker's files, or in another's workspace", named)
		}
		if err != nil {
			return errors.Join(err, folder.Close())
		}
		if path != named && !disk.Within(named, system...) {
			spec.Links[named] = path
		}
		if disk.Within(path, system...) { // It is shown already.
			_ = folder.Close()
			continue
		}
		spec.Binds = append(spec.Binds, sandbox.Bind{Source: folder, Path: path})
	}
	return nil
}

// addLasting gives a sandbox the home that its grant asks for. Failing that it gets a cache, but only if it
// could leave things in its workspace anyway, and has no secret to leave there. Each grant has its own.
func (l Launcher) addLasting(spec *sandbox.Spec, on *space.Space) error {
	job := l.Job
	writes := slices.ContainsFunc(spec.Binds, func(b sandbox.Bind) bool { return b.Writable })
	inTheWay := slices.ContainsFunc(spec.Binds, func(b sandbox.Bind) bool { return disk.Within(space.Cache, b.Path) || disk.Within(b.Path, space.Cache) })
	grant := job.Gate.Match(job.Plan.Resolved)
	at := space.Cache
	switch {
	case grant == nil:
		return nil
	case job.Options.Flags["home"]:
		at = space.Home
	// guard "programs: a cache is only for those that could leave things anyway"
	case !writes || len(job.Plan.Secrets) > 0 || inTheWay:
		return nil
	}
	bind, err := on.Lasting(at, job.Caller.Subject, job.Caller.Purpose, job.Root, grant.ID)
	if err == nil {
		spec.Binds = append(spec.Binds, bind)
	}
	return err
}

// bind opens the job's workspace, which must still be the folder that the effect has read.
func (l Launcher) bind(read *os.File) (sandbox.Bind, error) {
	if l.Job.Root == "" {
		return sandbox.Bind{}, errors.New("the job has no workspace")
	}
	root, err := files.OpenRoot(l.Job.Root)
	if err != nil {
		return sandbox.Bind{}, err
	}
	ours, _ := root.Stat() // After an error, SameFile reports false.
	theirs, _ := read.Stat()
	path, err := location(root)
	// guard "workers: only the job's own workspace is mounted"
	if err != nil || !os.SameFile(ours, theirs) {
		_ = root.Close()
		return sandbox.Bind{}, errors.New("the workspace is no longer the folder that was read")
	}
	return sandbox.Bind{Source: root, Path: path, Writable: !l.Job.Options.Flags["read_only"]}, nil
}
