package cgroup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Version 2 is tested on plain folders, since a host has only one version for memory.
func TestOnlyADelegatedCgroupIsUsed(t *testing.T) {
	uid := max(os.Geteuid(), 1)
	for _, c := range []struct{ name, owned, files, want string }{
		{"a login's scope", "", "a/cgroup.subtree_control a/b/cgroup.controllers", ""},
		{"a user's scope", "a a/b", "a/cgroup.subtree_control", "a"},
		{"a delegated service", "a/b", "a/cgroup.subtree_control a/b/cgroup.controllers a/b/cgroup.procs", "a/b"},
		{"one without the controller", "a a/b", "a/b/cgroup.procs", ""},
	} {
		mount := t.TempDir()
		_ = os.MkdirAll(mount+"/a/b", 0o755)
		for file := range strings.FieldsSeq(c.files) {
			_ = os.WriteFile(filepath.Join(mount, file), []byte("cpu memory\n"), 0o644)
		}
		for dir := range strings.FieldsSeq(c.owned) {
			_ = os.Chown(filepath.Join(mount, dir), uid, -1)
		}
		asker := uid
		if c.owned == "" {
			asker++
		}
		got := ""
		if p := find(mount, "0::/a/b\n", asker); p != nil {
			got = strings.TrimPrefix(p.dir, mount+"/")
		}
		if got != c.want {
			t.Errorf("%s: got %q", c.name, got)
		}
	}
}
