package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"countersign/internal/host/disk"
	"countersign/internal/text/lazy"
	"countersign/internal/text/shell"
)

const (
	maxPath = 4 << 10

	patchTool = "apply_patch"
)

// pathFields says where each file tool's input has its path. A search with no path starts at cwd.
var pathFields = map[string]string{
	"Read": "file_path", "Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path",
	"NotebookRead": "notebook_path", "NotebookEdit": "notebook_path", "LSP": "filePath",
	"Glob": "path", "Grep": "path", "LS": "path",

	"read_file": "file_path", "write_file": "file_path", "replace": "file_path",
	"glob": "dir_path", "grep_search": "dir_path", "search_file_content": "dir_path", "list_directory": "dir_path",
}

// toolUse is one event.
type toolUse struct {
	name, own string // of the tool, as the policy and as the host know it
	cwd       string
	input     object
}

// targets returns where a tool's paths lead, with a final slash for a folder, or nil if they are not known.
// The hook does this, not the broker, which has another account and may see other mounts.
func (u toolUse) targets() ([]string, error) {
	switch {
	case u.own == patchTool && u.name != u.own:
		return u.patched()
	case u.name == "Bash" || u.name == "Monitor" || u.name == "PowerShell":
		return u.redirected()
	case pathFields[u.name] == "":
		return nil, nil
	}
	field := pathFields[u.own]
	path, err := u.input.text(field)
	switch pattern, _ := u.input.text("pattern"); {
	case err != nil:
		return nil, err
	case path == "" && pathFields[u.name] != "path":
		return nil, fmt.Errorf("%s has no %s", u.own, field)
	case u.name == "Glob" && roaming().MatchString(pattern):
		return nil, nil
	}
	target, err := resolve(u.cwd, path)
	if err != nil || u.name != "Grep" {
		return []string{target}, err
	}
	return u.searched(target)
}

// redirected returns the files of a command line's redirections, in the order in which the broker finds them.
func (u toolUse) redirected() ([]string, error) {
	line, _ := u.input.text("command") // The broker takes what is no text for a script.
	if !strings.ContainsAny(line, "<>") {
		return nil, nil
	}
	parts, err := shell.Parse(line)
	if err != nil {
		return nil, err
	}
	dir, err := u.input.text("dir_path")
	if err != nil {
		return nil, err
	}
	if !filepath.IsAbs(dir) && u.cwd != "" {
		dir = u.cwd + "/" + dir
	}
	return resolveEach(dir, shell.Files(parts))
}

// patchedFile matches the lines by which a patch names a file. Codex ignores white space around them.
var patchedFile = lazy.Regexp(`(?m)^[\s\p{Z}\x{85}\v]*\*\*\* (?:Add File|Update File|Delete File|Move to): (.*?)\r?$`)

// patched returns every file that a patch adds, changes, moves or deletes.
func (u toolUse) patched() ([]string, error) {
	patch, err := u.input.text("command")
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, m := range patchedFile().FindAllStringSubmatch(patch, -1) {
		if strings.HasPrefix(m[1], "~") { // Codex may or may not expand it.
			return nil, errors.New("a path in the patch starts with ~; give the direct path")
		}
		paths = append(paths, m[1])
	}
	return resolveEach(u.cwd, paths)
}

func resolveEach(cwd string, paths []string) (targets []string, err error) {
	for _, path := range paths {
		target, err := resolve(cwd, path)
		if err != nil {
			return nil, err
		}
		targets = append(targets, target)
	}
	return targets, nil
}

// resolve returns where one path leads.
func resolve(cwd, path string) (target string, err error) {
	switch {
	case len(path)+len(cwd) > maxPath || path != strings.Trim(strings.TrimSpace(path), "\ufeff"):
		return "", errors.New("the path is longer than 4096 bytes, or has white space at an end")
	case path == "~" || strings.HasPrefix(path, "~/"):
		cwd, err = os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = "." + path[1:]
	}
	if !filepath.IsAbs(path) {
		if !filepath.IsAbs(cwd) {
			return "", errors.New("the path is relative, and the event has no absolute cwd")
		}
		path = cwd + "/" + path
	}

	// A host may drop "link/.." as text, where the kernel would follow the link first.
	target, err = disk.Follow(path, "")
	if err != nil {
		return "", fmt.Errorf("cannot tell where the path leads: %w", err)
	}
	if other, _ := disk.Follow(filepath.Clean(path), ""); other != target {
		return "", errors.New("the path has .. after a link, which can be read in two ways; give the direct path")
	}
	if info, err := os.Stat(target); err == nil && info.IsDir() && target != "/" {
		target += "/"
	}
	return target, nil
}
