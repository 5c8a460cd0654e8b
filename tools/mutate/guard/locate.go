package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
)

var (
	guardComment = regexp.MustCompile(`(?m)^\t*// guard "(.+)"$`)
	testFunction = regexp.MustCompile(`(?m)^func (Test\w+)\(`)
)

// Locate fills in each guard's File and Package. Each needs one comment and one test, and each comment a guard.
func Locate(root string, guards []Guard) ([]Guard, error) {
	comments, tests, err := index(os.DirFS(root))
	if err != nil {
		return nil, err
	}
	var problems []error
	for i, g := range guards {
		commented, tested := comments[g.Name], tests[g.Test]
		delete(comments, g.Name)
		if len(commented) != 1 || len(tested) != 1 {
			problems = append(problems, fmt.Errorf("guard %q needs one comment and one %s, and has them in %v and %v", g.Name, g.Test, commented, tested))
			continue
		}
		guards[i].File, guards[i].Package = commented[0], path.Dir(tested[0])
	}
	for name, files := range comments {
		problems = append(problems, fmt.Errorf("%s marks the guard %q, which guards.toml does not list", files[0], name))
	}
	return guards, errors.Join(problems...)
}

// index returns the files that hold each guard's comment, and each test.
func index(tree fs.FS) (comments, tests map[string][]string, err error) {
	comments, tests = map[string][]string{}, map[string][]string{}
	err = fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" {
			return err
		}
		pattern, found := guardComment, comments
		if strings.HasSuffix(name, "_test.go") {
			pattern, found = testFunction, tests
		}
		source, err := fs.ReadFile(tree, name)
		for _, match := range pattern.FindAllStringSubmatch(string(source), -1) {
			found[match[1]] = append(found[match[1]], name)
		}
		return err
	})
	return comments, tests, err
}
