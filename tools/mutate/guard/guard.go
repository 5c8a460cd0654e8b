// Package guard lists the security guards in the code, how to remove each, and the test that must then fail.
//
// A guard is found by a comment on the line before it, and its test by name, so both can move freely.
package guard

import (
	_ "embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"

	"github.com/BurntSushi/toml"
)

//go:embed guards.toml
var list string

// reach is how many lines after its comment a guard's text may start.
const reach = 8

// Guard is one check in the code.
type Guard struct {
	Name     string   // as in its comment; without it, there is no comment, and Text must occur once in File
	Text     string   // the code to remove; without it, the condition of the if or case after the comment
	With     string   // replaces Text; without it, Text is a condition that is made false
	Test     string   // must fail without the guard
	Programs []string // those in cmd to build again, if Test runs the built programs

	// These are found in the tree, and start at the module's folder.
	File    string `toml:"-"`
	Package string `toml:"-"` // the folder of Test
}

// All returns the guards of the module in a folder.
func All(root string) ([]Guard, error) {
	var file struct{ Guard []Guard }
	meta, err := toml.Decode(list, &file)
	if err != nil {
		return nil, err
	}
	if len(meta.Undecoded()) > 0 {
		return nil, fmt.Errorf("guards.toml: unknown keys %v", meta.Undecoded())
	}
	return Locate(root, file.Guard)
}

// Removed returns the guard's file without the guard.
func (g Guard) Removed(root string) (string, error) {
	data, err := os.ReadFile(filepath.Join(root, g.File))
	if err != nil {
		return "", err
	}
	source := string(data)
	start, end, err := g.span(source)
	if err != nil {
		return "", fmt.Errorf("%s: guard %q: %w; bring its entry in guards.toml or breakages.go up to date", g.File, g.Name, err)
	}
	with := g.With
	if with == "" {
		with = "(false && (" + source[start:end] + "))" // What the condition uses stays in use, so the file still compiles.
	}
	return source[:start] + with + source[end:], nil
}

// span returns where the guard's code starts and ends.
func (g Guard) span(source string) (start, end int, err error) {
	if g.Name == "" {
		if strings.Count(source, g.Text) != 1 {
			return 0, 0, fmt.Errorf("%q does not occur exactly once", g.Text)
		}
		start = strings.Index(source, g.Text)
		return start, start + len(g.Text), nil
	}
	comment := fmt.Sprintf("// guard %q\n", g.Name)
	from := strings.Index(source, comment) + len(comment)
	if g.Text == "" {
		start, end = conditionAfter(source, from)
	} else {
		start = from + strings.Index(source[from:], g.Text)
		end = start + len(g.Text)
	}
	if start < from || strings.Count(source[from:start], "\n") >= reach {
		return 0, 0, fmt.Errorf("its code is not within %d lines of its comment", reach)
	}
	return start, end, nil
}

// conditionAfter returns the span of the first condition of an if or a case after an offset, or zeros.
func conditionAfter(source string, offset int) (start, end int) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	if err != nil {
		return 0, 0
	}
	for node := range ast.Preorder(file) {
		var condition ast.Expr
		switch n := node.(type) {
		case *ast.IfStmt:
			condition = n.Cond
		case *ast.CaseClause:
			if len(n.List) == 1 {
				condition = n.List[0]
			}
		}
		if condition != nil && int(condition.Pos()-file.FileStart) >= offset {
			return int(condition.Pos() - file.FileStart), int(condition.End() - file.FileStart)
		}
	}
	return 0, 0
}
