package config

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"countersign/internal/host/disk"
	"countersign/pkg/policy"
)

// An agent may be able to replace its workspace's folder with a link. Nothing in
// this file follows such a link, so that it affects no workspace but that one.

// UnavailableWorkspaces says, by name, why a workspace cannot be used at present: its
// root is missing, is no folder, or lies behind a link that is not root's alone.
func (c *Config) UnavailableWorkspaces(p *policy.Policy) map[string]error {
	unavailable := map[string]error{}
	for name, w := range p.Workspaces {
		root, err := disk.Locate(w.Root)
		if err == nil {
			_, err = os.Stat(root)
		}
		if err != nil {
			unavailable[name] = err
		}
	}
	return unavailable
}

// Hidden returns what a sandbox must not show: the broker's files and, if p is
// not nil, its record sources and every workspace but own. It reads nothing from
// the disk. A root may be swapped for a link at any time, so use sandbox.RealPaths.
func (c *Config) Hidden(p *policy.Policy, own string) []string {
	paths := c.guarded(p)
	if p == nil {
		return paths
	}
	for _, r := range p.Records {
		if !r.InDatabase() {
			paths = append(paths, c.Source(r))
		}
	}
	mine := p.Workspaces[own]
	for _, w := range p.Workspaces {
		if mine == nil || w.Root != mine.Root {
			paths = append(paths, w.Root)
		}
	}
	return paths
}

// checkWorkspaces finds the workspaces that overlap the broker's files or each other.
func (c *Config) checkWorkspaces(p *policy.Policy, found *problems) {
	guarded, roots := newPathSet(), newPathSet()
	for _, path := range c.guarded(p) {
		guarded.add(disk.Resolve(path), path)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Workspaces)) {
		// An unavailable workspace is no fault of the policy's, so it is judged as it is written.
		root, _ := disk.Locate(p.Workspaces[name].Root)
		if path := guarded.overlap(root); path != "" {
			text := fmt.Sprintf("workspace %s overlaps %s; choose a folder apart from the broker's config, state and secrets", name, path)
			found.add(text, "workspace", name, "root")
		}
		if other := roots.overlap(root); other != "" {
			text := fmt.Sprintf("workspace %s overlaps workspace %s; give each a folder of its own, or let both subjects name one workspace", name, other)
			found.add(text, "workspace", name, "root")
		}
		// guard "workspaces: roots may not overlap"
		roots.add(root, name)
	}
}

// pathSet is a set of labelled paths, which finds an overlap in time that does not grow with the set.
type pathSet struct {
	at    map[string]string // the label of each path
	below map[string]string // for each folder, the label of some path in it
}

func newPathSet() pathSet { return pathSet{map[string]string{}, map[string]string{}} }

func (f pathSet) add(path, label string) {
	f.at[path] = label
	for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
		f.below[dir] = label
	}
}

// overlap returns the label of a path that is this one, holds it or lies in it, or "".
func (f pathSet) overlap(path string) string {
	if label := f.below[path]; label != "" {
		return label
	}
	for f.at[path] == "" && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return f.at[path]
}
