package files

import (
	"errors"
	"os"
	"testing"

	"countersign/internal/monitor/gate"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

func TestSwapBetweenResolveAndPerformGainsNothing(t *testing.T) {
	swaps := map[string]func() error{
		"nothing":   func() error { return nil },
		"folder":    func() error { return errors.Join(os.Rename("pub", "old"), os.Symlink("private", "pub")) },
		"file":      func() error { return errors.Join(os.Remove("pub/a"), os.Symlink("../private/a", "pub/a")) },
		"hard link": func() error { return errors.Join(os.Remove("pub/a"), os.Link("private/a", "pub/a")) },
	}
	for name, e := range map[string]effect.Effect{"fs.read": Read{}, "fs.write": Write{}, "fs.delete": Delete{}} {
		for what, swap := range swaps {
			root := t.TempDir()
			t.Chdir(root)
			p, err := policy.Parse("p", "version = 1\nworkspace.w = { root = '"+root+"', disposable = true }\nsubject.s = { account = 7, purpose = 'p', workspace = 'w' }\n"+
				"[[grant]]\nid = 'g'\nsubject = 's'\npurpose = 'p'\nresource = 'pub/*'\naction = '"+name+"'", func(string) (uint32, error) { return 7, nil })
			// The contents are equal, so that no hash can be what stops it.
			if err = errors.Join(err, os.Mkdir("pub", 0o700), os.Mkdir("private", 0o700), os.WriteFile("pub/a", []byte("a"), 0o600), os.WriteFile("private/a", []byte("a"), 0o600)); err != nil {
				t.Fatal(err)
			}
			g := &gate.Gate{Policy: p, Caller: policy.Caller{Subject: "s", Purpose: "p", Workspace: "w"}, Action: name}
			job := g.Job(action.Call{Action: name, Args: action.Args{"path": {"pub/a"}, "content": {"b"}}})
			job.Options = p.Grants[0].Options
			job.Plan, err = g.Resolve(t.Context(), e, job)
			if errors.Join(err, swap()) != nil {
				t.Fatal("cannot set up", err)
			}
			_, err = e.Perform(t.Context(), job)
			if kept, _ := os.ReadFile("private/a"); string(kept) != "a" || (err == nil) != (what == "nothing") {
				t.Errorf("%s after swapping %s: %v, and the other file holds %q", name, what, err, kept)
			}
		}
	}
}
