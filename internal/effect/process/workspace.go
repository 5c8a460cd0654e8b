package process

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"countersign/internal/account"
	"countersign/internal/disk"
	"countersign/internal/effect"
	"countersign/internal/effect/files"
	"countersign/internal/sandbox"
)

// workspace is the caller's folder, held open so that what is hashed and what is mounted are the same.
type workspace struct {
	root   *os.Root
	folder *os.File
	named  string   // as the policy has it
	path   string   // where it really is, and where the program finds it
	dir    string   // where the program starts, below path
	hidden []string // what lies in it, but is not the caller's
}

var errNotFile = errors.New("it is not a regular file")

// enter opens the workspace, if the caller has one, and finds the folder to run in.
func (l *launch) enter() error {
	dir := l.job.Call.Args.Get("dir")
	settings := l.job.Policy.Workspaces[l.job.Caller.Workspace]
	if settings == nil {
		if dir != "" {
			return effect.Refuse("workspace_unavailable", "you have no workspace; leave --dir out")
		}
		return nil
	}
	w := &workspace{named: filepath.Clean(settings.Root), dir: "."}
	var err error
	if w.folder, err = files.OpenRoot(w.named); err != nil {
		return err
	}
	if w.root, err = os.OpenRoot(fdPath(w.folder)); err != nil {
		_ = w.folder.Close()
		return effect.Refuse("workspace_unavailable", "the broker's account cannot read your workspace; ask the folder's owner to give it access")
	}
	l.workspace = w
	if w.path, err = location(w.folder); err != nil {
		return err
	}
	for _, path := range l.spec.Hide {
		if disk.Within(path, w.path) {
			w.hidden = append(w.hidden, path)
		}
	}
	if dir != "" {
		f, name, err := w.open(dir, fs.ModeDir)
		if err != nil {
			return effect.Refuse("not_found", "--dir must be a folder in your workspace")
		}
		_ = f.Close()
		w.dir = name
	}
	l.spec.Dir, l.plan.Facts["dir"] = filepath.Join(w.path, w.dir), filepath.Join(w.path, w.dir)
	l.spec.Binds = []sandbox.Bind{{Source: w.folder, Path: w.path}}
	l.show("Folder", l.spec.Dir)
	return nil
}

func (w *workspace) close() {
	_, _ = w.root.Close(), w.folder.Close()
}

// local returns the path below the root that a word would mean to the program, if it means one.
func (w *workspace) local(word string) (string, bool) {
	if w == nil || word == "" {
		return "", false
	}
	if !filepath.IsAbs(word) {
		// Not cleaned: after a link, .. leads elsewhere than it seems to.
		if path := w.dir + "/" + word; filepath.IsLocal(path) {
			return path, true
		}
		word = filepath.Join(w.path, w.dir, word)
	}
	for _, root := range []string{w.path, w.named} {
		if rest, ok := strings.CutPrefix(word+"/", root+"/"); ok {
			return filepath.Join(".", rest), true
		}
	}
	return "", false
}

// open returns a file or folder of the workspace, and its one true name there.
func (w *workspace) open(word string, kind fs.FileMode) (*os.File, string, error) {
	path, ok := w.local(word)
	if !ok {
		return nil, "", fs.ErrNotExist
	}
	f, err := openKind(w.root.Stat, w.root.OpenFile, path, kind)
	if err != nil {
		return nil, "", err
	}
	at, err := location(f)
	if err != nil || !disk.Within(at, w.path) || disk.Within(at, w.hidden...) {
		_ = f.Close()
		return nil, "", fs.ErrNotExist
	}
	name, err := filepath.Rel(w.path, at)
	return f, name, err
}

// openKind does not open a pipe or a device, nor wait on one that is swapped in.
func openKind(stat func(string) (fs.FileInfo, error), open func(string, int, fs.FileMode) (*os.File, error), path string, kind fs.FileMode) (*os.File, error) {
	if info, err := stat(path); err != nil {
		return nil, err
	} else if info.Mode().Type() != kind {
		return nil, errNotFile
	}
	f, err := open(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Mode().Type() != kind {
		_ = f.Close()
		return nil, errNotFile
	}
	return f, nil
}

// location asks the kernel where an open file is.
func location(f *os.File) (string, error) { return os.Readlink(fdPath(f)) }

func fdPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// changeable reports whether the caller's account could change what path leads to.
func (l *launch) changeable(path string) bool {
	s := l.job.Policy.Subjects[l.job.Caller.Subject]
	return s == nil || !l.config.SingleAccount && canChange(s.UID, path)
}

func canChange(uid uint32, path string) bool {
	through, err := account.AccessOf(uid).Change(path)
	return through != "" || err != nil
}
