package process

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"countersign/internal/host/disk"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/workspace/files"
)

// workspace is the caller's folder, held open so that what is hashed and what is mounted are the same.
type workspace struct {
	root   *os.Root
	folder *os.File
	named  string   // as the policy has it
	path   string   // where it really is, and where the program finds it
	dir    string   // where the program starts, below path
	hidden []string // what lies in it, but is not the caller's

	unavailable error // why it cannot be used
}

var errNotFile = errors.New("it is not a regular file")

// findWorkspace learns where the caller's workspace and the folder to run in really are, which
// the program's name depends on. It opens neither, and leaves it to openWorkspace to say what is wrong.
func (l *launch) findWorkspace() {
	if l.job.Root == "" {
		return
	}
	named := filepath.Clean(l.job.Root)
	w := &workspace{named: named, path: named, dir: "."}
	l.workspace = w
	w.folder, w.unavailable = files.OpenRoot(named)
	if w.unavailable != nil {
		return
	}
	path, err := location(w.folder)
	if err != nil {
		w.unavailable = err
		return
	}
	w.path = path
	for _, path := range l.spec.Hide {
		if disk.Within(path, w.path) {
			w.hidden = append(w.hidden, path)
		}
	}
	if dir, ok := w.locate(l.job.Call.Args.Get("dir")); ok {
		w.dir = dir
	}
}

// openWorkspace opens the workspace, if the caller has one, and checks the folder to run in.
func (l *launch) openWorkspace() error {
	w, dir := l.workspace, l.job.Call.Args.Get("dir")
	switch {
	case w == nil && dir != "":
		return effect.Refuse(reasons.WorkspaceUnavailable, "you have no workspace; leave --dir out")
	case w == nil:
		return nil
	case w.unavailable != nil:
		return w.unavailable
	}
	var err error
	w.root, err = os.OpenRoot(fdPath(w.folder))
	if err != nil {
		return effect.Refuse(reasons.WorkspaceUnavailable, "the broker's account cannot read your workspace; ask the folder's owner to give it access")
	}
	if dir != "" && !w.startsIn(dir) {
		return effect.Refuse(reasons.NotFound, "--dir must be a folder in your workspace")
	}
	l.spec.Dir = filepath.Join(w.path, w.dir)
	l.plan.Facts["dir"] = l.spec.Dir
	l.show("Folder", l.spec.Dir)
	return nil
}

// startsIn reports whether a word, read from the root, names the folder in which the program is to start.
func (w *workspace) startsIn(word string) bool {
	top := *w
	top.dir = "."
	f, name, err := top.open(word, fs.ModeDir)
	if err != nil {
		return false
	}
	_ = f.Close()
	return name == w.dir
}

func (w *workspace) close() {
	if w.root != nil {
		_ = w.root.Close()
	}
	_ = w.folder.Close() // It may be nil.
}

// locate is local with the links followed. A path that leads nowhere in the workspace keeps its own name.
func (w *workspace) locate(word string) (string, bool) {
	path, ok := w.local(word)
	if !ok {
		return "", false
	}
	if w.unavailable == nil {
		name, err := files.Locate(w.folder, path)
		if err == nil && !disk.Within(filepath.Join(w.path, name), w.hidden...) {
			return name, true
		}
	}
	return filepath.Clean(path), true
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

// open returns a file or folder of the workspace, and its path there with all links resolved.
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
	info, err := stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode().Type() != kind {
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
