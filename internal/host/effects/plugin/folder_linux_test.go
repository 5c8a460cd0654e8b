package plugin

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAChangeAnywhereInTheFolderIsNoticedAndAQuietOneIsNotWalked(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "above", "plugin")
	file := filepath.Join(dir, "a", "b", "code.js")
	create := func() error {
		return errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte("1"), 0o644))
	}
	if err := create(); err != nil {
		t.Fatal(err)
	}
	var f folder
	defer f.close()
	setup := Setup{Dir: dir, Argv: []string{"./code.js"}}
	for _, change := range []struct {
		name string
		make func() error
	}{
		{"a write", func() error { return os.WriteFile(file, []byte("22"), 0o644) }},
		{"a new folder", func() error { return os.Mkdir(filepath.Join(dir, "a", "new"), 0o755) }},
		{"a file in that", func() error { return os.WriteFile(filepath.Join(dir, "a", "new", "more.js"), nil, 0o644) }},
		{"a removal", func() error { return os.Remove(file) }},
		{"another folder above it", func() error { return errors.Join(os.Rename(filepath.Dir(dir), filepath.Dir(dir)+".old"), create()) }},
		{"a write by a link elsewhere, a minute ago", func() error {
			f.walked = f.walked.Add(-time.Minute)
			return errors.Join(os.Link(file, dir+".link"), os.WriteFile(dir+".link", []byte("333"), 0o644))
		}},
	} {
		before, walked := f.metadata(t.Context(), setup), f.walked
		if f.metadata(t.Context(), setup) != before || f.walked != walked && !walked.IsZero() {
			t.Fatalf("before %s, it was walked again", change.name)
		}
		if err := change.make(); err != nil {
			t.Fatal(err)
		}
		if f.metadata(t.Context(), setup) == before {
			t.Errorf("%s is not noticed", change.name)
		}
	}
}
