package claims

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"countersign/internal/request/reasons"
)

var (
	link    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
	fence   = regexp.MustCompile("(?s)```.*?```")
)

func glob(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join(root, pattern))
		if len(found) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		paths = append(paths, found...)
	}
	return paths
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(match[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range glob(t, "*.md", "docs/*.md", "docs/*/*.md", "examples/*/*.md") {
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(read(t, page), ""), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !slices.Contains(anchors(read(t, target)), match[2]) {
				t.Errorf("%s: %s leads nowhere", page, match[0])
			}
		}
	}
}

// pageMention matches the path of a page wherever code, a script or a comment names one.
var pageMention = regexp.MustCompile(`docs/[a-z/-]+\.md`)

func TestEveryPageThatTheCodeMentionsExists(t *testing.T) {
	tree := os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains([]string{".git", "bin", "dist", "node_modules", "release1"}, d.Name()):
			return fs.SkipDir
		case !d.Type().IsRegular() || strings.HasSuffix(name, "_test.go") || strings.HasSuffix(name, ".txtar"):
			return nil // Tests make up paths.
		}
		for _, page := range pageMention.FindAllString(read(t, filepath.Join(root, name)), -1) {
			if page == "docs/notes.md" { // The file in the help of fs.read.
				continue
			}
			if _, err := fs.Stat(tree, page); err != nil {
				t.Errorf("%s mentions %s, which does not exist", name, page)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, root+"/README.md")
	for _, path := range glob(t, "docs/*.md", "docs/*/*.md") {
		page := strings.TrimPrefix(path, root+"/")
		if !strings.Contains(readme, "("+page+")") {
			t.Errorf("README.md does not link to %s", page)
		}
	}
}

// Reference and formats, in the folders below docs, are for looking things up and do not count.
func TestTheManualStaysShortEnoughToRead(t *testing.T) {
	const maxPages, maxWords = 14, 18000
	pages, words := glob(t, "docs/*.md"), 0
	for _, page := range pages {
		words += len(strings.Fields(read(t, page)))
	}
	if len(pages) > maxPages {
		t.Errorf("docs has %d pages, and may have %d; write into one that exists", len(pages), maxPages)
	}
	if words > maxWords {
		t.Errorf("the pages in docs have %d words, and may have %d", words, maxWords)
	}
}

func TestEveryReasonIsDocumented(t *testing.T) {
	page := read(t, root+"/docs/reference/reasons.md")
	for _, reason := range reasons.All() {
		if !strings.Contains(page, "`"+string(reason)+"`") {
			t.Errorf("docs/reference/reasons.md lacks %s", reason)
		}
	}
}

func TestThePublishedFingerprintVectorIsTheTestedOne(t *testing.T) {
	page := read(t, root+"/docs/formats/fingerprint.md")
	source := read(t, root+"/internal/request/fingerprint_test.go")
	for _, part := range []string{`\["fingerprint",".*\]`, `[0-9a-f]{64}`} {
		published := regexp.MustCompile(part).FindString(page)
		if published == "" || !strings.Contains(source, published) {
			t.Errorf("the page has %q for %s, which the fingerprint's test does not", published, part)
		}
	}
}

// step matches a file and up to two functions in it, as in "`judge` and `decideNew` in `monitor/claim.go`".
var step = regexp.MustCompile("(?:(?:`(\\w+)` and )?`(\\w+)` in )?`([\\w/]+\\.go)`")

func TestTheArchitecturePageNamesCodeThatExists(t *testing.T) {
	steps := step.FindAllStringSubmatch(read(t, root+"/docs/architecture.md"), -1)
	if len(steps) == 0 {
		t.Fatal("the page names no file")
	}
	for _, s := range steps {
		source, err := os.ReadFile(root + "/internal/" + s[3])
		if err != nil {
			t.Error(err)
			continue
		}
		for name := range strings.FieldsSeq(s[1] + " " + s[2]) {
			if !regexp.MustCompile(`(?m)^func (\(.*\) )?` + name + `\(`).Match(source) {
				t.Errorf("internal/%s has no function %s", s[3], name)
			}
		}
	}
}
