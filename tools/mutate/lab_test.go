package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"countersign/tools/mutate/guard"
)

func TestOnlyAFailureThatTheMutantCausesIsAKill(t *testing.T) {
	const source = "package door\n\nfunc Shut(n int) bool {\n// guard \"size\"\nif n > 9 || n < 0 {\nreturn true\n}\nreturn false\n}\n"
	root := t.TempDir()
	for name, text := range map[string]string{"go.mod": "module door\ngo 1.24\n", "door.go": source, "door_test.go": `package door
import "testing"
func TestHigh(t *testing.T)    { if !Shut(10) { t.Error("10 got in") } }
func TestRed(t *testing.T)     { t.Error("always") }
func TestSkips(t *testing.T)   { t.Run("part", func(t *testing.T) { t.Skip() }); TestHigh(t) }
func TestCrashes(t *testing.T) { if !Shut(10) { panic("crash") } }
`} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	l, err := newLab(root)
	if err != nil {
		t.Fatal(err)
	}
	defer l.close()
	for _, c := range []struct {
		text, with, test string
		want             verdict
		says             string
	}{
		{"n > 9", "", "TestHigh", killed, "10 got in"},
		{"", "", "TestHigh", killed, "10 got in"},
		{"n < 0", "", "TestHigh", survived, "passes without"},
		{"n > 9", "missing", "TestHigh", broken, "does not build"},
		{"n > 8", "", "TestHigh", broken, "not within 8 lines"},
		{"n > 9", "", "TestCrashes", broken, "neither passed nor failed"},
		{"n > 9", "", "TestRed", broken, "guard in place"},
		{"n > 9", "", "TestSkips", broken, "guard in place"},
		{"n > 9", "", "TestAbsent", broken, "guard in place"},
	} {
		if got, why := l.try(guard.Guard{Name: "size", File: "door.go", Text: c.text, With: c.with, Test: c.test}); got != c.want || !strings.Contains(why, c.says) {
			t.Errorf("%+v: got %s: %s", c, got, why)
		}
	}
	if kept, _ := os.ReadFile(filepath.Join(root, "door.go")); string(kept) != source {
		t.Errorf("the tree was edited: %s", kept)
	}
}
