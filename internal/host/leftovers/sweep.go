package leftovers

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/text/lazy"
)

// executes matches a line of a rebase's list of steps that runs a command.
var executes = lazy.Regexp(`(?m)^\s*(x|exec)\s`)

// maxRounds bounds the sweeps. Setting one file aside can change where another leads.
const maxRounds = 4

// sweep sets aside each file that matters and has changed, unless harmlessly. It reports whether none is left.
func (w *Watch) sweep() (clean bool) {
	defer w.putBackSettings()
	for range maxRounds {
		s := w.search(w.before)
		changed, failed := false, false
		for _, name := range slices.Sorted(maps.Keys(s.found)) {
			was, existed := w.before.Files[name]
			now := w.read(name, s.found[name])
			if existed && now == was {
				continue
			}
			instead, harmless := s.judge(name, was, now)
			if harmless {
				continue
			}
			changed = true
			if err := w.setAside(name, instead); err != nil {
				failed = true
				w.note("DO NOT run git or open an editor in %s before you have read %s, which could not be set aside: %v", w.path, name, err)
				continue
			}
			w.note("%s changed while the agent ran, and could run outside the sandbox; read %[1]s%s before you put it back", name, suffix)
		}
		if !changed || failed {
			return !failed
		}
	}
	return false
}

// putBackSettings restores those of the workspace's own that are gone, since they may have held a host's rules or its hook.
func (w *Watch) putBackSettings() {
	for _, name := range hostSettings {
		was, existed := w.before.Files[name]
		if _, err := w.root.Lstat(name); !existed || was.Partial || !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(w.root.MkdirAll(filepath.Dir(name), 0o777), w.put(name, was)); err != nil {
			w.note("%s was deleted while the agent ran, and cannot be put back: %v", name, err)
			continue
		}
		w.note("%s was deleted while the agent ran, and has been put back", name)
	}
}

// judge reports whether a change is harmless and, if it is not, returns what is to stand in the file's place. The zero file is nothing.
func (s *search) judge(name string, was, now file) (instead file, harmless bool) {
	if was.Partial || was.Leads != "" && was.Content == now.Content {
		was = file{}
	}
	if now.Partial {
		return was, false
	}
	switch s.found[name] {
	case pointer:
		return was, s.repositories[now.Leads] && !strings.Contains(now.Content, "\x00")
	case common:
		listed := filepath.Dir(filepath.Dir(name)) == filepath.Join(now.Leads, "worktrees")
		// guard "run: a repository keeps its own hooks and config"
		return was, listed && s.repositories[now.Leads] && !strings.Contains(now.Content, "\x00")
	case todo:
		return was, !executes().MatchString(now.Content)
	case config:
		kept, whole, err := s.filterConfig(filepath.Dir(name), was.Content, now.Content)
		if err != nil {
			return was, false
		}
		return file{Mode: cmp.Or(was.Mode.Perm(), 0o644), Content: kept}, whole
	}
	return was, false
}

func (w workspace) setAside(name string, instead file) error {
	dir := filepath.Dir(name)
	if info, err := w.root.Lstat(dir); err == nil && info.Mode()&0o700 != 0o700 {
		_ = w.root.Chmod(dir, info.Mode().Perm()|0o700) // If that fails, so does the rest.
	}
	aside := name + suffix
	if _, err := w.root.Lstat(aside); err == nil { // From an earlier time, or put in the way.
		aside = name + "." + strings.ToLower(rand.Text()[:8]) + suffix
		if err := w.move(name+suffix, aside); err != nil {
			return err
		}
	}
	if err := w.move(name, name+suffix); err != nil {
		return err
	}
	return w.put(name, instead)
}

// move renames a file. A link would still lead where it did, so it becomes a file that says where.
func (w workspace) move(from, to string) error {
	target, notALink := w.root.Readlink(from)
	if notALink != nil {
		return w.root.Rename(from, to)
	}
	return errors.Join(w.put(to, file{Mode: 0o644, Content: target + "\n"}), w.root.Remove(from))
}

func (w workspace) put(name string, instead file) error {
	switch {
	case instead == file{}:
		return nil
	case instead.Mode.Type() == fs.ModeSymlink:
		return w.root.Symlink(instead.Content, name)
	}
	f, err := w.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(instead.Content)
	return errors.Join(err, f.Chmod(instead.Mode.Perm()), f.Close())
}
