package main

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/text/lazy"
)

// A search that would look at more entries than maxWalked, or at more hidden files than maxHidden, has no known target.
const (
	maxWalked = 50_000
	maxHidden = 64
)

var (
	// roaming finds what could take a Glob pattern out of its folder, also once its braces are expanded.
	roaming = lazy.Regexp(`^[/~{\s]|\.\.|\\|\{[^}]*[./{]|(^|[/}])\.\{|\[[^]]*\.`)
	// plainGlob has stars, question marks and at most one list in braces.
	plainGlob = lazy.Regexp(`^([\pL\d_.*?/@+-]*)(?:\{([\pL\d_.,*?@+-]*)\}([\pL\d_.*?/@+-]*))?$`)
)

// searched returns the targets of a search for text in a folder. A glob overrides .gitignore,
// so they include each file that it names in full, and each hidden file that it could match.
func (u toolUse) searched(folder string) ([]string, error) {
	targets := []string{folder}
	var wild []string
	for _, field := range []string{"glob", "include_pattern", "include"} {
		text, err := u.input.text(field)
		if err != nil {
			return nil, err
		}
		globs, ok := expand(text)
		if !ok {
			return nil, nil
		}
		for _, glob := range globs {
			isWild := strings.ContainsAny(glob, "*?")
			if isWild {
				wild = append(wild, strings.ToLower(path.Base(glob)))
			}
			// guard "hook: a search's glob is judged"
			if !isWild || strings.Contains("/"+glob, "/.") {
				targets = append(targets, filepath.Join(folder, glob))
			}
		}
	}
	hidden, ok := hiddenMatches(folder, wild)
	if !ok {
		return nil, nil
	}
	return append(targets, hidden...), nil
}

// expand returns the globs that a text stands for, without those that only exclude, if it is sure of them.
func expand(text string) (globs []string, ok bool) {
	for _, field := range strings.Fields(text) {
		m := plainGlob().FindStringSubmatch(strings.TrimPrefix(field, "!"))
		if m == nil {
			return nil, false
		}
		for choice := range strings.SplitSeq(m[2], ",") {
			glob := strings.TrimPrefix(m[1]+choice+m[3], "./")
			if strings.Contains(glob, "..") {
				return nil, false
			}
			if field[0] != '!' {
				globs = append(globs, glob)
			}
		}
	}
	return globs, true
}

// hiddenMatches returns what is hidden below a folder and has a name that matches a pattern. It enters no hidden folder, nor installed packages.
func hiddenMatches(folder string, patterns []string) (found []string, ok bool) {
	if patterns == nil {
		return nil, true
	}
	walked := 0
	err := filepath.WalkDir(folder, func(at string, entry fs.DirEntry, err error) error {
		walked++
		if err != nil || at == folder {
			return nil //nolint:nilerr // The host cannot read it either.
		}
		name := strings.ToLower(entry.Name())
		hidden := strings.HasPrefix(name, ".")
		if hidden && slices.ContainsFunc(patterns, func(pattern string) bool { match, _ := path.Match(pattern, name); return match }) {
			found = append(found, at)
		}
		switch {
		case walked > maxWalked || len(found) > maxHidden:
			return errors.ErrUnsupported
		case entry.IsDir() && (hidden || name == "node_modules"):
			return fs.SkipDir
		}
		return nil
	})
	return found, err == nil
}
