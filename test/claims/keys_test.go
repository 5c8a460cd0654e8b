package claims

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"countersign/internal/host/config"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

var (
	wordLiteral = regexp.MustCompile(`"([a-z][a-z0-9_]*)"`)
	firstCell   = regexp.MustCompile("(?m)^\\| (`[^|]*)\\|")
	quotedKey   = regexp.MustCompile("`([a-z][a-z0-9_]*)(?:\\.PATH)?`")
)

// candidates returns every word that the packages could use as a key: each of their string
// literals, also behind each literal that is a prefix, such as "for_".
func candidates(t *testing.T, packages ...string) []string {
	t.Helper()
	var words []string
	for _, dir := range packages {
		for _, path := range glob(t, dir+"/*.go") {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			for _, match := range wordLiteral.FindAllStringSubmatch(read(t, path), -1) {
				words = append(words, match[1])
			}
		}
	}
	all := slices.Clone(words)
	for _, prefix := range words {
		if strings.HasSuffix(prefix, "_") {
			for _, word := range words {
				all = append(all, prefix+word)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// manual compares a page with the parser of the file that it describes.
type manual struct {
	*testing.T
	page  string
	words []string
	parse func(source string) error
}

// accepted returns the keys that the parser knows after any of the given starts of a file.
func (m manual) accepted(starts ...string) (keys []string) {
	for _, word := range m.words {
		knows := func(start string) bool {
			err := m.parse(start + "\n" + word + " = true\n")
			if err == nil {
				return true
			}
			text := err.Error()
			return !strings.Contains(text, fmt.Sprintf("unknown key %q", word)) && !strings.Contains(text, "already")
		}
		if slices.ContainsFunc(starts, knows) {
			keys = append(keys, word)
		}
	}
	if len(keys) == 0 {
		m.Fatalf("the parser knows no key after %q", starts)
	}
	return keys
}

// section returns the text under a second-level heading.
func (m manual) section(title string) string {
	_, rest, found := strings.Cut(m.page, "\n## "+title+"\n")
	if !found {
		m.Fatalf("there is no section %s", title)
	}
	text, _, _ := strings.Cut(rest, "\n## ")
	return text
}

// wantKeys requires the first column of a section's tables to list exactly these keys.
func (m manual) wantKeys(title string, keys []string) {
	var listed []string
	for _, cell := range firstCell.FindAllStringSubmatch(m.section(title), -1) {
		for _, match := range quotedKey.FindAllStringSubmatch(cell[1], -1) {
			listed = append(listed, match[1])
		}
	}
	for _, key := range keys {
		if !slices.Contains(listed, key) {
			m.Errorf("%s lacks the key %s", title, key)
		}
	}
	for _, key := range listed {
		if !slices.Contains(keys, key) {
			m.Errorf("%s lists %s, which the parser does not know there", title, key)
		}
	}
}

// header returns the TOML header of the section that describes a top-level key, or "" if it has none.
func (m manual) header(key string) string {
	for _, header := range []string{"[" + key + "]", "[[" + key + "]]", "[" + key + ".NAME]"} {
		if strings.Contains(m.page, "\n## `"+header+"`\n") {
			return header
		}
	}
	return ""
}

func TestThePolicyPageListsExactlyTheParsersKeys(t *testing.T) {
	m := manual{t, read(t, root+"/docs/reference/policy.md"), candidates(t, "pkg/policy", "pkg/action", "internal/text/service"), func(source string) error {
		_, err := policy.Parse("policy.toml", source, func(string) (uint32, error) { return 1, nil })
		return err
	}}
	var grants, actionKeys []string
	for _, spec := range action.All() {
		grants = append(grants, fmt.Sprintf("[[grant]]\naction = %q", spec.Name))
		for _, option := range spec.Options {
			actionKeys = append(actionKeys, option.Name)
		}
	}
	for _, key := range m.accepted("") {
		header := m.header(key)
		title := "`" + header + "`"
		switch {
		case header == "":
			if !strings.Contains(m.section("Syntax"), "`"+key+" = ") {
				t.Errorf("the page lacks the top-level key %s", key)
			}
		case key == "grant":
			m.wantKeys(title, m.accepted(append(grants, header)...))
		case key == "limit": // The actions' ceilings are listed once, for grants.
			m.wantKeys(title, slices.DeleteFunc(m.accepted(header), func(key string) bool { return slices.Contains(actionKeys, key) }))
		default:
			m.wantKeys(title, m.accepted(header))
		}
	}
	for _, key := range m.accepted("[[grant]]\naction = 'tool.call'\n[grant.args.PATH]") {
		if !strings.Contains(m.section("`[[grant]]`"), "`"+key+"`") {
			t.Errorf("the page lacks %s, a key of args.PATH", key)
		}
	}
}

func TestTheConfigPageListsExactlyTheParsersKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "broker.toml")
	m := manual{t, read(t, root+"/docs/reference/config.md"), candidates(t, "internal/host/config"), func(source string) error {
		if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := config.Load(path)
		return err
	}}
	var general []string
	for _, key := range m.accepted("") {
		if header := m.header(key); header != "" {
			m.wantKeys("`"+header+"`", m.accepted(header))
		} else {
			general = append(general, key)
		}
	}
	m.wantKeys("General keys", general)
}
