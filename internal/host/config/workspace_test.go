package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"countersign/internal/host/account"
	"countersign/internal/worker/sandbox"
	"countersign/pkg/policy"
)

// twoWorkspaces has the workspace mine in a folder that any account may change, and theirs beside the broker's files.
const twoWorkspaces = refunds + "workspace.mine.root = 'DIR/open/home/mine'\nworkspace.theirs.root = 'DIR/theirs'\n"

func installWorkspaces(t *testing.T, source string) (dir string) {
	dir = install(t, sound, source)
	must(t, errors.Join(os.MkdirAll(dir+"/open/home/mine", 0o755), os.Mkdir(dir+"/theirs", 0o755)))
	must(t, errors.Join(os.Chmod(dir+"/open", 0o777), os.Chmod(dir+"/open/home", 0o777)))
	return dir
}

func admitted(t *testing.T, dir string) (*Config, *policy.Policy) {
	t.Helper()
	c, err := Load(dir + "/broker.toml")
	must(t, err)
	p, _, err := c.LoadPolicy(c.Policy)
	must(t, err)
	return c, p
}

func TestSwappedRootMakesOnlyItsOwnWorkspaceUnavailable(t *testing.T) {
	for _, swapped := range []string{"/open/home/mine", "/open/home"} {
		for _, target := range []string{"/usr", "/", "DIR/theirs", "DIR/state", "DIR", "DIR" + swapped, "/nowhere", "a file"} {
			dir := installWorkspaces(t, twoWorkspaces)
			mine := dir + "/open/home/mine"
			c, p := admitted(t, dir)
			if got := c.UnavailableWorkspaces(p); len(got) != 0 || !slices.Contains(c.Hidden(p, "theirs"), mine) {
				t.Fatalf("before the swap, %v are unavailable and %v hidden", got, c.Hidden(p, "theirs"))
			}

			must(t, os.RemoveAll(dir+swapped))
			if target == "a file" {
				must(t, os.WriteFile(dir+swapped, nil, 0o644))
			} else {
				must(t, os.Symlink(strings.Replace(target, "DIR", dir, 1), dir+swapped))
			}
			c, p = admitted(t, dir)
			if got := c.UnavailableWorkspaces(p); len(got) != 1 || !strings.Contains(fmt.Sprint(got["mine"]), dir+swapped+" is ") {
				t.Errorf("%s as %s: unavailable: %v", swapped, target, got)
			}
			roots := map[string]bool{mine: true, dir + "/theirs": true}
			if got := sandbox.RealPaths(c.Hidden(p, "theirs"), roots); !slices.Equal(got, c.guarded(p)) {
				t.Errorf("%s as %s: hidden from the neighbour: %v", swapped, target, got)
			}
			if got := sandbox.RealPaths(c.Hidden(p, "mine"), roots); !slices.Equal(got, append(c.guarded(p), dir+"/theirs")) {
				t.Errorf("%s as %s: hidden from the swapper: %v", swapped, target, got)
			}
		}
	}
}

func TestMissingRootIsUnavailable(t *testing.T) {
	dir := installWorkspaces(t, twoWorkspaces)
	must(t, os.Remove(dir+"/theirs"))
	c, p := admitted(t, dir)
	if got := slices.Collect(maps.Keys(c.UnavailableWorkspaces(p))); !slices.Equal(got, []string{"theirs"}) {
		t.Errorf("unavailable: %v", got)
	}
}

func TestRootsThatAreWrittenToOverlapAreRefused(t *testing.T) {
	for root, want := range map[string]string{
		"DIR/theirs":             "workspace theirs overlaps workspace more",
		"DIR/theirs/deep/inside": "workspace theirs overlaps workspace more",
		"DIR/theirs/../theirs/":  "workspace theirs overlaps workspace more",
		"DIR/open":               "workspace more overlaps workspace mine",
		"DIR/open/home/mine/sub": "workspace more overlaps workspace mine",
		"DIR/theirs-too":         "",
		"DIR/open/home/min":      "",
	} {
		dir := installWorkspaces(t, twoWorkspaces+"workspace.more.root = '"+root+"'")
		expect(t, dir, want)
		must(t, errors.Join(os.Remove(dir+"/open/home/mine"), os.Symlink("/usr", dir+"/open/home/mine")))
		expect(t, dir, want)
	}
}

func TestLinkThatOnlyRootCouldMakeIsFollowed(t *testing.T) {
	if account.Self() != 0 {
		t.Skip("only root can make such a link")
	}
	for target, want := range map[string]string{"state": "overlaps", "theirs": "overlaps workspace", "open/../theirs": "overlaps workspace", "elsewhere": ""} {
		dir := installWorkspaces(t, twoWorkspaces+"workspace.linked.root = 'DIR/link/new'")
		must(t, errors.Join(os.MkdirAll(dir+"/elsewhere/new", 0o755), os.Symlink(target, dir+"/link")))
		expect(t, dir, want)
		if want != "" {
			continue
		}
		c, p := admitted(t, dir)
		if got := c.UnavailableWorkspaces(p); len(got) != 0 || !slices.Contains(c.Hidden(p, "mine"), dir+"/link/new") {
			t.Errorf("%v are unavailable, and %v hidden", got, c.Hidden(p, "mine"))
		}
	}
}

func TestManyProblemsShowTheFirstFew(t *testing.T) {
	source := refunds
	for i := range 26 {
		source += fmt.Sprintf("workspace.w%d.root = 'DIR/same'\n", i)
	}
	expect(t, install(t, sound, source), "name one workspace\nand 15 more")
}
