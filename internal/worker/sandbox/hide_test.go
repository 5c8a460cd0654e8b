//go:build linux && (amd64 || arm64)

package sandbox

import (
	"os"
	"slices"
	"testing"
)

func TestARootSwappedForALinkHidesNothing(t *testing.T) {
	s := shell("cat open sub/a key 2>/dev/null; echo")
	dir := workspace(t, &s)
	check(os.Chmod(dir, 0o777)) // So that no link in it is root's alone.
	check(os.Mkdir(dir+"/sub", 0o700))
	for _, name := range []string{"open", "sub/a", "key"} {
		check(os.WriteFile(dir+"/"+name, []byte(name+" "), 0o600))
	}
	for link, target := range map[string]string{"usr": "/usr", "theirs": "sub", "loop": "loop", "secret": "key"} {
		check(os.Symlink(target, dir+"/"+link))
	}
	roots := map[string]bool{dir + "/usr": true, dir + "/theirs": true, dir + "/loop": true}
	hidden := []string{dir + "/usr", dir + "/theirs", dir + "/loop", dir + "/secret"}
	s.Hide = RealPaths(hidden, roots)
	if !slices.Equal(s.Hide, []string{dir + "/key"}) {
		t.Errorf("it would hide %q", s.Hide)
	}
	expect(t, s, "open sub/a")

	// The same roots, swapped after RealPaths has seen them.
	s.Hide = append(s.Hide, dir+"/usr", dir+"/theirs", dir+"/theirs/a", dir+"/loop", dir+"/loop/below")
	expect(t, s, "open sub/a")
}
