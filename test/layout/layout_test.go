// Package layout pins which packages may know of which.
package layout

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"countersign/pkg/action"
)

type goPackage struct {
	ImportPath, Dir string
	Imports, Deps   []string
	GoFiles         []string
}

var packages = sync.OnceValues(func() (all []goPackage, err error) {
	out, err := exec.Command("go", "list", "-json=ImportPath,Dir,Imports,Deps,GoFiles", "countersign/...").Output()
	for decoder := json.NewDecoder(strings.NewReader(string(out))); err == nil; {
		var p goPackage
		err = decoder.Decode(&p)
		all = append(all, p)
	}
	if err == io.EOF { //nolint:errorlint // A decoder never wraps it.
		err = nil
	}
	return all, err
})

// below reports whether a package is one of the trees, or lies in one.
func below(path string, trees ...string) bool {
	return slices.ContainsFunc(trees, func(tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") })
}

func packagesBelow(t *testing.T, trees ...string) (found []goPackage) {
	t.Helper()
	all, err := packages()
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range all {
		if below(p.ImportPath, trees...) {
			found = append(found, p)
		}
	}
	if len(found) == 0 {
		t.Fatalf("there is no package in %q", trees)
	}
	return found
}

const in = "countersign/internal/"

func TestArrowsPointOneWay(t *testing.T) {
	installed := []string{
		"countersign/cmd/approve", "countersign/cmd/broker", "countersign/cmd/gateway", "countersign/cmd/kill", "countersign/cmd/mcp", "countersign/cmd/request",
		"countersign/cmd/run", "countersign/cmd/verify",
	}
	system := []string{in + "host/account", in + "host/disk"} // They only ask the kernel.
	for _, arrow := range []struct {
		from, never, except []string
	}{
		{from: []string{in + "worker"}, never: []string{in + "monitor", in + "host"}, except: system},
		{from: []string{in + "verify"}, never: []string{in + "monitor", in + "worker", in + "host"}, except: system},
		{
			from:   []string{in + "monitor"},
			never:  []string{in + "worker", in + "host", "github.com/stripe", "github.com/twilio"},
			except: append([]string{in + "worker/effect", in + "worker/notice", in + "worker/verifier", in + "host/config", in + "host/secret"}, system...), // the contracts, and its config
		},
		{from: []string{in + "request", in + "text", "countersign/pkg"}, never: []string{in + "monitor", in + "worker", in + "host"}},
		{from: []string{in + "gateway", "countersign/cmd/gateway"}, never: []string{in + "monitor", in + "host", in + "worker", "modernc.org/sqlite", "github.com/jackc"}},
		{from: installed, never: []string{"countersign/test", "countersign/tools"}},
	} {
		for _, p := range packagesBelow(t, arrow.from...) {
			for _, dep := range p.Deps {
				if below(dep, arrow.never...) && !below(dep, arrow.except...) {
					t.Errorf("%s depends on %s", p.ImportPath, dep)
				}
			}
		}
	}
}

// Other packages of ours count too, so that the monitor cannot do either through one.
func TestTheMonitorStartsNoProgramAndSpeaksNoHTTP(t *testing.T) {
	var reached []string
	for _, p := range packagesBelow(t, in+"monitor") {
		reached = append(append(reached, p.ImportPath), p.Deps...)
	}
	for _, p := range packagesBelow(t, "countersign") {
		for _, imported := range p.Imports {
			if slices.Contains(reached, p.ImportPath) && below(imported, "os/exec", "net/http", "net/smtp", "net/rpc") {
				t.Errorf("the monitor reaches %s, which imports %s", p.ImportPath, imported)
			}
		}
	}
}

// eachNode visits the syntax of the packages below the trees, without their tests.
func eachNode(t *testing.T, trees []string, visit func(node ast.Node, at token.Position)) {
	t.Helper()
	files := token.NewFileSet()
	for _, p := range packagesBelow(t, trees...) {
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(files, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				visit(node, files.Position(node.Pos()))
			}
		}
	}
}

// Go turns a literal into a reasons.Reason by itself, so the compiler would let one by that is not in the table.
func TestReasonsComeFromTheTable(t *testing.T) {
	position := map[string]int{"effect.Refuse": 0, "wire.Errorf": 0, "wire.Refusef": 0, "p.refuse": 0, "p.overrule": 0, "tx.Deny": 1}
	calls := 0
	eachNode(t, []string{"countersign/internal", "countersign/cmd", "countersign/pkg"}, func(node ast.Node, at token.Position) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			return
		}
		i, takesReason := position[types.ExprString(call.Fun)]
		if !takesReason {
			return
		}
		calls++
		if literal, ok := call.Args[i].(*ast.BasicLit); ok {
			t.Errorf("%s: add %s to package reasons", at, literal.Value)
		}
	})
	if calls == 0 {
		t.Error("no call that takes a reason was found")
	}
}

func TestWhatDecidesNamesNoAction(t *testing.T) {
	eachNode(t, []string{in + "monitor", in + "request", in + "host/config", in + "host/health", "countersign/pkg/policy"}, func(node ast.Node, at token.Position) {
		literal, ok := node.(*ast.BasicLit)
		if !ok {
			return
		}
		text, _ := strconv.Unquote(literal.Value)
		for _, spec := range action.All() {
			family, _, _ := strings.Cut(spec.Name, ".")
			if text == spec.Name || text == family+"." {
				t.Errorf("%s: %s is particular to an action; say it in that action's row of package action", at, literal.Value)
				return
			}
		}
	})
}

// An if may declare variables for its condition, or set err. Any other change belongs on a line of its own.
func TestNoIfHidesAChange(t *testing.T) {
	eachNode(t, []string{"countersign"}, func(node ast.Node, at token.Position) {
		statement, ok := node.(*ast.IfStmt)
		if !ok || statement.Init == nil {
			return
		}
		assignment, ok := statement.Init.(*ast.AssignStmt)
		if ok && assignment.Tok == token.DEFINE {
			return
		}
		setsErr := ok && len(assignment.Lhs) == 1 && types.ExprString(assignment.Lhs[0]) == "err"
		if !setsErr || types.ExprString(statement.Cond) != "err != nil" {
			t.Errorf("%s: move the statement out of the if", at)
		}
	})
}
