package policy

import (
	"strings"
	"testing"
)

func TestToolKeyThatCouldMatchNothingIsRefused(t *testing.T) {
	for line, want := range map[string]string{
		`trusted = [".", "*", "*.address", "a.b.*"]`: "", `sensitive = "card.number"`: "",
		`trusted = "items[].id"`: "names no field", `trusted = "**"`: "names no field", `trusted = ".id"`: "names no field",
		`sensitive = "*.email"`: "would hide nothing", `sensitive = "."`: "would hide nothing",
		`trusted = ["links in body", "links in ."]`: "", `trusted = "links in a[]"`: "names no field",
		`from."files.id" = "a/*"`: "", `from.files.id = "a/b"`: "quotes a path", `from."*" = "a/b"`: "exactly", `from.id = "b"`: "PLUGIN/TOOL", `from.id = []`: "is empty",
		`task_words = ["Book", "reserv*"]`: "", `task_words = "set up"`: "not one word",
	} {
		_, err := Parse("p.toml", "version = 1\nsubject.s.account = 5\n[[grant]]\nid = 'g'\nsubject = 's'\npurpose = 'p'\n"+
			"action = 'tool.call'\nresource = 'a/b'\napproval = 'never'\n"+line, func(string) (uint32, error) { return 5, nil })
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}
