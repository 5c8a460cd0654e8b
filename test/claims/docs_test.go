package claims

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	link    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
	fence   = regexp.MustCompile("(?s)```.*?```")
	refusal = regexp.MustCompile(`(?:effect\.Refuse|wire\.Refusef|wire\.Errorf)\("([a-z_]+)"`)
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
	for _, page := range glob(t, "*.md", "docs/*.md", "examples/*/*.md") {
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

func TestReadmeListsEveryPage(t *testing.T) {
	readme := read(t, root+"/README.md")
	for _, page := range glob(t, "docs/*.md") {
		if !strings.Contains(readme, "(docs/"+filepath.Base(page)+")") {
			t.Errorf("README.md does not link to %s", page)
		}
	}
}

func TestEveryRefusalsReasonIsDocumented(t *testing.T) {
	page := read(t, root+"/docs/commands.md")
	for _, path := range glob(t, "cmd/*/*.go", "internal/*/*.go", "internal/worker/effect/*/*.go") {
		for _, match := range refusal.FindAllStringSubmatch(read(t, path), -1) {
			if !strings.HasSuffix(path, "_test.go") && !strings.Contains(page, "`"+match[1]+"`") {
				t.Errorf("%s: docs/commands.md lacks the reason %s", path, match[1])
			}
		}
	}
}
