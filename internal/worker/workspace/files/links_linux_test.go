package files

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

func TestLocateAgreesWithOpeningBelowARoot(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	err := errors.Join(os.MkdirAll("a/b", 0o700), os.WriteFile("a/f", nil, 0o600), os.Symlink("a/b", "deep"), os.Symlink("../f", "a/b/up"),
		os.Symlink(dir+"/a", "absolute"), os.Symlink("../"+filepath.Base(dir)+"/a", "around"), os.Symlink("loop", "loop"))
	root, err2 := os.OpenRoot(dir)
	pinned, err3 := OpenRoot(dir)
	if err := errors.Join(err, err2, err3); err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	defer pinned.Close()
	names := strings.Fields("a a a b b f deep deep up absolute around loop none . .. ..")
	random, found := rand.New(rand.NewPCG(1, 2)), 0
	for range 5000 {
		path := "."
		for range 1 + random.IntN(4) {
			path += "/" + names[random.IntN(len(names))]
		}
		name, err := Locate(pinned, path)
		want, missing := root.Stat(path)
		if missing != nil {
			if _, outside := os.Stat(path); err == nil && outside == nil {
				t.Fatalf("%s leaves the root, and is located at %s", path, name)
			}
			continue
		}
		found++
		got, _ := os.Lstat(name)
		if resolved, _ := filepath.EvalSymlinks(name); err != nil || !os.SameFile(got, want) || resolved != name {
			t.Fatalf("%s is located at %q: %v", path, name, err)
		}
	}
	if found < 100 {
		t.Fatalf("only %d paths exist", found)
	}
}

func TestALostWriteFailsOnlyIfNobodyCanHaveUndoneIt(t *testing.T) {
	root := t.TempDir()
	if err := os.WriteFile(root+"/a", []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, old := range map[string]string{"a": hashOf([]byte("old")), "new": absent} {
		job := effect.Job{Excerpt: effect.Excerpt{Root: root}}
		job.Plan.Resolved = action.Resolved{Resource: path, Facts: map[string]string{"old": old, "new": hashOf(nil)}, Measures: map[string]int64{maxBytes: 3}}
		job.Claimed = time.Now().Add(time.Hour)
		if _, err := observe(t.Context(), job); !errors.As(err, new(*effect.Refusal)) {
			t.Errorf("%s, untouched since the claim: %v", path, err)
		}
		job.Claimed = time.Now().Add(-time.Hour)
		if _, err := observe(t.Context(), job); !errors.Is(err, effect.ErrNoTrace) {
			t.Errorf("%s, touched since the claim: %v", path, err)
		}
	}
}
