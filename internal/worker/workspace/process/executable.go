package process

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

var (
	// system is where programs lie that the sandbox shows in their own place.
	system = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64"}
	// merged are the folders that most systems have made links to others.
	merged = []string{"/bin", "/sbin", "/usr/sbin", "/usr/local/sbin"}

	errNoGrant  = effect.Refuse(reasons.NoGrant, "you have no grant for this program with these arguments and environment names; 'countersign-request grants' lists what you may ask for")
	errNotFound = effect.Refuse(reasons.NotFound, "there is no such executable; give a name in %s, an absolute path, or ./PATH in your workspace", Path)
)

// admit learns the program's real name and has the gate judge it. It follows links, and opens nothing.
func (l *launch) admit() error {
	word := l.spec.Argv[0]
	if !strings.Contains(word, "/") {
		word = lookUp(Path, word)
	}
	var targets []string
	if name, ok := l.workspace.locate(word); ok {
		// A program of the workspace is known by where its path really leads, since every link there is the agent's.
		l.names = []string{"./" + name, filepath.Join(l.workspace.named, name)}
	} else if filepath.IsAbs(word) {
		// Any other is known by its own name, not by that of the file behind it:
		// ls and sh may be links to one file, and a grant for one is none for the other.
		l.names = spellings(filepath.Clean(word))
		targets = spellings(resolved(filepath.Clean(word)))
	} else {
		l.plan.Resource = filepath.Clean(word)
		return errNotFound
	}
	l.spec.Argv[0] = word
	if err := l.match(targets); err != nil {
		return err
	}
	var err error
	l.options, err = l.job.Gate.Admit(l.plan.Resolved)
	return err
}

// bindExecutable hashes the program that was admitted.
func (l *launch) bindExecutable() error {
	var c content
	var err error
	if strings.HasPrefix(l.names[0], "./") {
		c, err = l.readFromWorkspace(l.spec.Argv[0])
	} else {
		c, err = l.readInstalled(l.names[0])
	}
	if err != nil {
		return err
	}
	l.plan.Facts["executable"], l.plan.Facts["executable path"] = c.digest, c.name
	pinned := l.options.Words["digest"]
	if len(pinned) > 0 && !slices.ContainsFunc(pinned, func(d string) bool { return strings.TrimPrefix(strings.ToLower(d), "sha256:") == c.digest }) {
		return effect.Refuse(reasons.DigestMismatch, "the executable is not the one that your grant pins; tell an administrator")
	}
	l.show("Executable", c.String())
	if strings.HasPrefix(l.names[0], "./") {
		l.showText(c)
	}
	// The agent's spelling is dropped, since some programs act on the name that they are called by.
	l.spec.Path, l.spec.Argv[0] = c.inside, l.names[0]
	if bytes.HasPrefix(c.head, []byte("#!")) && filepath.Dir(l.names[0]) == filepath.Dir(c.inside) {
		l.spec.Path = l.names[0] // A script learns its name from the path.
	}
	return l.bindInterpreters(c, 0)
}

// lookUp returns where a bare name is in a search path, or else where it would be.
func lookUp(path, name string) string {
	for _, dir := range filepath.SplitList(path) {
		if info, err := os.Stat(dir + "/" + name); err == nil && runnable(info) {
			return dir + "/" + name
		}
	}
	return "/usr/bin/" + name
}

func runnable(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Mode()&0o111 != 0 }

// readFromWorkspace takes a program of the workspace, if the word still leads to the name that was admitted.
func (l *launch) readFromWorkspace(word string) (content, error) {
	missing := effect.Refuse(reasons.NotFound, "that is no executable file in your workspace that the broker can read; a link out of the workspace does not count")
	f, name, err := l.workspace.open(word, 0)
	if err != nil {
		return content{}, missing
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !runnable(info) || "./"+name != l.names[0] {
		return content{}, missing
	}
	return l.readProgram(f, l.names[0])
}

// spellings returns a path with the system's own folder links followed, and then its other spellings.
func spellings(path string) []string {
	dir, base := filepath.Dir(path), filepath.Base(path)
	if slices.Contains(merged, dir) {
		dir = resolved(dir)
	}
	names := []string{filepath.Join(dir, base)}
	for _, other := range merged {
		if other != dir && resolved(other) == dir {
			names = append(names, filepath.Join(other, base))
		}
	}
	return names
}

// match makes the resource that name of the executable which the earliest grant
// uses, so that no spelling picks a grant or slips past an exception.
func (l *launch) match(targets []string) error {
	var earliest *effect.Match
	l.plan.Resource = l.names[0]
	for _, name := range l.names {
		g := l.job.Gate.Match(action.Resolved{Resource: name, Attributes: l.plan.Attributes})
		if g == nil || slices.ContainsFunc(slices.Concat(l.names, targets), func(other string) bool { return policy.MatchAny(g.Except, other) }) {
			continue
		}
		if earliest == nil || g.Position < earliest.Position {
			earliest, l.plan.Resource = g, name
		}
	}
	if earliest == nil {
		return errNoGrant
	}
	return nil
}

// readInstalled takes a program from outside the workspace, which neither the agent nor its programs can change.
func (l *launch) readInstalled(path string) (content, error) {
	f, err := l.host.OpenInstalled(l.ctx, path)
	switch {
	case errors.Is(err, errNotInstalled):
		return content{}, errNotFound
	case errors.Is(err, errChangeable):
		return content{}, effect.Refuse(reasons.UnsafeExecutable, "your account or the broker's could change what %s leads to; ask an administrator to give it, and the folders above it, to root", display.Cut(path, 200))
	case err != nil:
		return content{}, err
	}
	defer f.Close()
	at, err := location(f)
	if err != nil {
		return content{}, errNotFound
	}
	return l.readProgram(f, at)
}
