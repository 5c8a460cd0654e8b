package leftovers

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/text/lazy"
)

// setting is one value of git's configuration. Its key is in lower case, but for the middle of three parts.
type setting struct {
	key, value string
	bare       bool // it has no value, which means true
}

var (
	// harmless lists the keys whose values git never runs, nor reads more configuration from.
	harmless = lazy.Regexp(`^(core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol|sparsecheckout|sparsecheckoutcone)` +
		`|extensions\.(objectformat|worktreeconfig|relativeworktrees)|user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|push\.(default|autosetupremote)` +
		`|remote\..+\.(fetch|push|tagopt|prune|mirror|promisor|partialclonefilter)|branch\..+\.(merge|rebase|description|vscode-merge-base)` +
		`|submodule\.(.+\.)?active|lfs\.repositoryformatversion)$`)
	// location lists those that name another repository, whose own hooks could run if it is a local one.
	location = lazy.Regexp(`^((remote|submodule)\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)|remote\.pushdefault)$`)
	onServer = lazy.Regexp(`^((https?|ssh|git)://\w|\w[\w.-]*@\w[\w.-]*:[\w/~])`)
)

// git runs the system's git, and never one that the agent could have put on the PATH. It is only asked to read configuration.
func git(input string, args ...string) (string, error) {
	cmd := exec.Command("/usr/bin/env", append([]string{"PATH=/usr/local/bin:/usr/bin:/bin", "git", "config"}, args...)...)
	cmd.Dir, cmd.Stdin = "/", strings.NewReader(input)
	out, err := cmd.Output()
	return string(out), err
}

// parseConfig has git itself read a file, so that no two readings can differ.
func parseConfig(text string) (settings []setting, err error) {
	if text == "" {
		return nil, nil
	}
	listed, err := git(text, "--file", "-", "--no-includes", "--list", "-z")
	for entry := range strings.SplitSeq(listed, "\x00") {
		if key, value, has := strings.Cut(entry, "\n"); key != "" {
			settings = append(settings, setting{key, value, !has})
		}
	}
	return settings, err
}

// filterConfig returns a repository's new configuration with only what was there before and what is harmless. whole means that this is all of it.
func (w workspace) filterConfig(gitDir, before, now string) (kept string, whole bool, err error) {
	old, _ := parseConfig(before) // Of one that git cannot read, nothing counts as known.
	all, err := parseConfig(now)
	var text strings.Builder
	whole = true
	for _, s := range all {
		// guard "run: only harmless configuration stays"
		if slices.Contains(old, s) || w.isHarmless(gitDir, s) {
			text.WriteString(s.String())
		} else {
			whole = false
		}
	}
	return text.String(), whole, err
}

func (w workspace) isHarmless(gitDir string, s setting) bool {
	switch {
	case s.key == "core.worktree":
		top, inside := w.from(gitDir, s.value)
		_, unmarked := w.root.Lstat(filepath.Join(top, ".git")) // By that it is known for a working tree.
		return inside && unmarked == nil
	case s.key == "extensions.refstorage":
		return s.value == "files" || s.value == "reftable"
	case !location().MatchString(s.key):
		return harmless().MatchString(s.key)
	case onServer().MatchString(s.value):
		return true
	}
	// Git tries a path with these endings too.
	leaves := slices.ContainsFunc([]string{"", ".git", "/.git"}, func(ending string) bool {
		_, inside := w.from(filepath.Dir(gitDir), s.value+ending)
		return !inside
	})
	return !leaves && !strings.ContainsAny(s.value, ":~") && !strings.HasPrefix(s.value, "-")
}

var escape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace

// String returns the setting as lines of a file, with its own section.
func (s setting) String() string {
	section, rest, _ := strings.Cut(s.key, ".")
	if i := strings.LastIndex(rest, "."); i >= 0 {
		section, rest = section+` "`+escape(rest[:i])+`"`, rest[i+1:]
	}
	if s.bare {
		return fmt.Sprintf("[%s]\n\t%s\n", section, rest)
	}
	return fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", section, rest, escape(s.value))
}

// named returns the paths that the repositories' configuration takes hooks or more configuration from.
func (s *search) named() (known snapshot) {
	own, _ := git("", "--global", "--includes", "--get", "core.hooksPath") // Usually it is not set.
	add := func(dir, path string) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(s.path, dir, path)
		}
		if name, err := filepath.Rel(s.path, path); err == nil && filepath.IsLocal(name) && name != "." {
			known.Named = append(known.Named, name)
		}
	}
	addHooks := func(path string) {
		path = strings.TrimSuffix(path, "/_") // Husky's hooks, in a folder named _, run the files beside that folder.
		if filepath.IsAbs(path) {
			add(".", path)
		} else if path != "" && !slices.Contains(known.Hooks, path) {
			known.Hooks = append(known.Hooks, path)
		}
	}
	addHooks(strings.TrimSpace(own))
	for gitDir := range s.repositories {
		text, _ := s.content(filepath.Join(gitDir, "config")) // A worktree's folder has none.
		if lower := strings.ToLower(text); !strings.Contains(lower, "hookspath") && !strings.Contains(lower, "include") {
			continue
		}
		settings, _ := parseConfig(text) // What git cannot read, it does not use.
		for _, setting := range settings {
			if setting.key == "core.hookspath" {
				addHooks(setting.value)
			} else if strings.HasPrefix(setting.key, "include") && strings.HasSuffix(setting.key, ".path") {
				add(gitDir, setting.value)
			}
		}
	}
	return known
}
