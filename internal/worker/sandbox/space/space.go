// Package space keeps the folders on disk that sandboxes write to: temporary space, which ends with
// its sandbox, and homes, which last. What is in them is the program's doing, so no link there is followed.
package space

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"countersign/internal/worker/sandbox"
)

// Where a program finds its lasting home or, if it has none, its lasting cache.
const (
	Home  = "/countersign/home"
	Cache = "/tmp/.cache"
	Data  = "/data" // a plugin's, which is never removed
)

// keepHomesFor is how long a home stays that nothing has used.
const keepHomesFor = 90 * 24 * time.Hour

// Store is a private folder that holds them all.
type Store string

// Space is what one sandbox has on disk.
type Space struct {
	dir   string
	lock  *os.File // tells Tidy that it is in use
	files []*os.File
	home  string // or ""
}

// New gives a sandbox temporary space, and a place for its copies of programs. The caller must close it once the sandbox is gone.
func (s Store) New(spec *sandbox.Spec) (*Space, error) {
	parent := filepath.Join(string(s), "tmp")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	sp := &Space{dir: dir}
	sp.lock, err = lock(dir)
	if err == nil {
		spec.Copies = dir
		spec.Temp, err = sp.open(filepath.Join(dir, "tmp"))
	}
	if err != nil {
		sp.Close()
		return nil, err
	}
	return sp, nil
}

func lock(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// open makes a folder if it is missing, and opens it until Close.
func (sp *Space) open(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o700); err != nil { // An earlier program may have locked itself out.
		return nil, err
	}
	f, err := os.Open(dir)
	sp.files = append(sp.files, f)
	return f, err
}

// Lasting returns the bind of the folder that is kept for whatever the owner names, at Home, Cache or Data.
func (sp *Space) Lasting(at string, owner ...string) (sandbox.Bind, error) {
	named, _ := json.Marshal(append(owner, at)) // Strings always encode.
	sum := sha256.Sum256(named)
	store, name := filepath.Dir(filepath.Dir(sp.dir)), hex.EncodeToString(sum[:12])
	sp.home = filepath.Join(store, "homes", name)
	if at == Data {
		sp.home = filepath.Join(store, "data", owner[0]+"-"+name)
	}
	f, err := sp.open(sp.home)
	if err == nil {
		err = os.Chtimes(sp.home, time.Time{}, time.Now())
	}
	return sandbox.Bind{Source: f, Path: at, Writable: true}, err
}

// Close removes the temporary space.
func (sp *Space) Close() {
	_ = RemoveAll(sp.dir) // What is left is for Tidy.
	for _, f := range append(sp.files, sp.lock) {
		_ = f.Close() // Some are nil.
	}
}

// Tidy removes the temporary space of sandboxes whose keeper was killed, and the homes that have long been unused.
func (s Store) Tidy() {
	for kind, keep := range map[string]time.Duration{"tmp": time.Minute, "homes": keepHomesFor} {
		entries, _ := os.ReadDir(filepath.Join(string(s), kind)) // There may be none yet.
		for _, entry := range entries {
			dir := filepath.Join(string(s), kind, entry.Name())
			if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) < keep {
				continue
			}
			if held, err := lock(dir); err == nil {
				_ = RemoveAll(dir) // The next try may fare better.
				_ = held.Close()
			}
		}
	}
}

// RemoveAll is os.RemoveAll for a tree whose folders may be read-only, as Go's cache of modules is.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); err == nil {
		return nil
	}
	walk(context.Background(), dir, 0o700, func(fs.FileInfo) {})
	return os.RemoveAll(dir)
}

// maxDepth bounds the folders that a walk holds open.
const maxDepth = 256

// walk visits all that is below dir, and gives a folder the owner's rights in need if it lacks them. It reports whether it saw all.
func walk(ctx context.Context, dir string, need fs.FileMode, visit func(fs.FileInfo)) (whole bool) {
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return false
	}
	defer parent.Close()
	return walkIn(ctx, parent, filepath.Base(dir), need, 0, visit)
}

func walkIn(ctx context.Context, parent *os.Root, name string, need fs.FileMode, depth int, visit func(fs.FileInfo)) (whole bool) {
	info, err := parent.Lstat(name)
	if err != nil {
		return true // It has been removed.
	}
	visit(info)
	if !info.IsDir() {
		return true
	}
	if depth == maxDepth || ctx.Err() != nil {
		return false
	}
	if info.Mode()&need != need {
		_ = parent.Chmod(name, info.Mode().Perm()|need) // If that fails, so does the open.
	}
	root, err := parent.OpenRoot(name + "/.") // The dot keeps it from waiting on a pipe that is swapped in.
	if err != nil {
		return !errors.Is(err, fs.ErrPermission)
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	whole = !errors.Is(err, fs.ErrPermission)
	for _, entry := range entries {
		seen := walkIn(ctx, root, entry.Name(), need, depth+1, visit)
		whole = whole && seen
	}
	return whole
}
