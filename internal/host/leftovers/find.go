package leftovers

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"countersign/internal/host/disk"
)

// suffix ends the name of a file that has been set aside. No program runs a file by that name.
const suffix = ".untrusted"

// maxKept is the most of one file that is compared, and so can be put back.
const maxKept = 32 << 20

// hostSettings name programs that an agent host or an editor starts when it opens a folder.
var hostSettings = []string{
	".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".mcp.json",
	".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".gemini/.env",
	".cursor/hooks.json", ".cursor/mcp.json", ".vscode/tasks.json", ".vscode/settings.json", ".vscode/mcp.json",
}

// kind says which changes to a file are harmless.
type kind int

const (
	program kind = iota // none
	config              // those that add only keys which are known to run nothing
	pointer             // those that lead to a repository in the workspace
	common              // those by which a worktree leads to the repository that lists it
	todo                // those without a command to execute
)

// file is the state of one file that matters.
type file struct {
	Mode    fs.FileMode
	Content string // of a link, its target
	Leads   string // of a pointer: where it really does
	Partial bool   // it cannot be read, or not whole
}

// snapshot is the state of them all, by their paths in the workspace.
type snapshot struct {
	Files map[string]file
	Named []string // further files and folders, which a repository's configuration has it run or include
	Hooks []string // folders of hooks that it names from the top of a working tree, whichever that is
}

type workspace struct {
	path  string
	root  *os.Root
	store string // where agents' homes are, which no search covers
}

// search finds the files that matter.
type search struct {
	workspace
	found        map[string]kind
	repositories map[string]bool // their git folders
	tops         []string        // the folders in which git may run a hook
	visited      map[string]bool
}

func (w workspace) search(known snapshot) *search {
	s := &search{workspace: w, found: map[string]kind{}, repositories: map[string]bool{}, visited: map[string]bool{}}
	s.walk(".", false)
	s.addNamed(known)
	return s
}

func (s *search) addNamed(known snapshot) {
	for _, name := range known.Named {
		s.addTree(name)
	}
	for _, top := range s.tops {
		for _, hooks := range known.Hooks {
			// guard "run: hooks are watched in every working tree"
			if name := filepath.Join(top, hooks); filepath.IsLocal(name) && name != "." {
				s.addTree(name)
			}
		}
	}
}

func (w workspace) snapshot() snapshot {
	s := w.search(snapshot{})
	before := s.named()
	s.addNamed(before)
	before.Files = map[string]file{}
	for name, k := range s.found {
		before.Files[name] = w.read(name, k)
	}
	return before
}

// list returns a folder's entries. An agent could hide some in a folder that git can enter and nobody can list.
func (s *search) list(dir string) []fs.DirEntry {
	f, err := s.root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if info, _ := s.root.Lstat(dir); err != nil && info != nil && info.IsDir() && isOwn(info) {
		_ = s.root.Chmod(dir, info.Mode().Perm()|0o500) // If that fails, so does the open.
		f, err = s.root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	}
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(-1) // Those before an error are still of use.
	return entries
}

func isOwn(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }

// walk finds the repositories below a folder, as git would know them, whatever they are called.
func (s *search) walk(dir string, inRepository bool) {
	entries := s.list(dir)
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.EqualFold(e.Name(), name) })
	}
	// guard "run: a repository is known by its content"
	if strings.EqualFold(filepath.Base(dir), ".git") || has("HEAD") && (has("objects") && has("refs") || has("commondir")) {
		s.addRepository(dir)
		inRepository = true
	}
	if has(".git") {
		s.tops = append(s.tops, dir)
	}
	for _, name := range hostSettings {
		first, _, _ := strings.Cut(name, "/")
		if has(first) && !strings.Contains("/"+dir+"/", "/node_modules/") { // Nobody opens an installed package as a project.
			s.addTree(filepath.Join(dir, name))
		}
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		switch {
		case entry.IsDir():
			s.walk(name, inRepository)
		case strings.EqualFold(entry.Name(), ".git"):
			s.found[name] = pointer
		case entry.Type() != fs.ModeSymlink:
		case inRepository || s.leadsToStore(name):
			s.found[name] = program
		}
	}
}

func (w workspace) leadsToStore(link string) bool {
	target, inside := w.follow(link)
	return !inside && target != "" && (disk.Within(target, w.store) || disk.Within(w.store, target))
}

func (s *search) addRepository(dir string) {
	s.repositories[dir] = true
	s.tops = append(s.tops, dir)
	// The second and third name other repositories, and the last two can name a program to merge with.
	for _, name := range []string{"hooks", "remotes", "branches", "rebase-merge/strategy", "sequencer/opts"} {
		s.addTree(filepath.Join(dir, name))
	}
	for name, k := range map[string]kind{"config": config, "config.worktree": config, "commondir": common, "rebase-merge/git-rebase-todo": todo, "sequencer/todo": todo} {
		name = filepath.Join(dir, name)
		switch info, err := s.root.Lstat(name); {
		case err != nil:
		case info.Mode().IsRegular():
			s.found[name] = k
		default:
			s.addTree(name)
		}
	}
}

// addTree adds a file or all that a folder holds, each link on the way there, and whatever in the workspace those lead to.
func (s *search) addTree(name string) {
	if s.visited[name] || strings.HasSuffix(name, suffix) || strings.HasSuffix(name, ".sample") {
		return
	}
	s.visited[name] = true
	steps := strings.Split(name, "/")
	for n := 1; n <= len(steps); n++ {
		at := filepath.Join(steps[:n]...)
		info, err := s.root.Lstat(at)
		switch {
		case err != nil:
			return
		case info.Mode().Type() == fs.ModeSymlink:
			s.found[at] = program
			if target, inside := s.follow(name); inside {
				s.addTree(target)
			}
			return
		case n < len(steps):
		case info.IsDir():
			for _, entry := range s.list(name) {
				s.addTree(filepath.Join(name, entry.Name()))
			}
		default:
			s.found[name] = program
		}
	}
}

// follow returns where a path really leads, from the workspace's root, and whether that is inside. It is not cleaned first, since .. may follow a link.
func (w workspace) follow(path string) (name string, inside bool) {
	if !filepath.IsAbs(path) {
		path = w.path + "/" + path
	}
	target, err := disk.Follow(path, "")
	if err != nil || !disk.Within(target, w.path) {
		return target, false
	}
	name, err = filepath.Rel(w.path, target)
	return name, err == nil
}

// from is follow for a path that is written in a file, relative to a folder.
func (w workspace) from(dir, path string) (name string, inside bool) {
	if filepath.IsAbs(path) {
		return w.follow(path)
	}
	return w.follow(dir + "/" + path)
}

func (w workspace) read(name string, k kind) (f file) {
	info, err := w.root.Lstat(name)
	if err != nil {
		return file{Partial: true}
	}
	f.Mode = info.Mode()
	switch f.Mode.Type() {
	case fs.ModeSymlink:
		f.Content, err = w.root.Readlink(name)
	case 0:
		f.Content, err = w.content(name)
	}
	f.Partial = err != nil || len(f.Content) > maxKept
	target, leads := f.Content, k == pointer || k == common
	if f.Mode.IsRegular() {
		target = strings.TrimRight(target, "\r\n")
	}
	if f.Mode.IsRegular() && k == pointer {
		target, leads = strings.CutPrefix(target, "gitdir: ")
	}
	if leads {
		f.Leads, _ = w.from(filepath.Dir(name), target)
	}
	return f
}

func (w workspace) content(name string) (string, error) {
	f, err := w.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxKept+1))
	return string(data), err
}
