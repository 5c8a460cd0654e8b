package release

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"countersign/test/testbed"
)

// broken returns the promises that are no longer kept. More promises are no break.
func broken(promised, kept []string) []string {
	return slices.DeleteFunc(slices.Clone(promised), func(line string) bool { return slices.Contains(kept, line) })
}

func wantKept(t *testing.T, listing string, kept []string) {
	t.Helper()
	if lost := broken(splitLines(Read(t, listing)), kept); len(lost) > 0 {
		t.Errorf("these lines of testdata/release1/%s no longer hold; restore them, and add what is new beside them:\n%s", listing, strings.Join(lost, "\n"))
	}
}

func moduleRoot(t *testing.T) string {
	t.Helper()
	root, err := testbed.Root()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func TestAPIOfRelease1IsKept(t *testing.T) {
	lines, err := API(moduleRoot(t))
	if err != nil {
		t.Fatal(err)
	}
	wantKept(t, "api.txt", lines)
}

func TestFlagsOfRelease1AreKept(t *testing.T) {
	wantKept(t, "flags.txt", Flags(t, moduleRoot(t)))
}

func TestExitCodesAndJSONOfRelease1AreKept(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the story's plugin is a program for amd64")
	}
	wantKept(t, "output.txt", Story(t))
}

func TestStoryCoversEveryCommandAndExitCodeOfRelease1(t *testing.T) {
	flags, output := Read(t, "flags.txt"), Read(t, "output.txt")
	for _, line := range splitLines(flags) {
		command, ok := strings.CutSuffix(line, ": command")
		isGroup := strings.Contains(flags, command+" ")
		if !ok || isGroup || strings.Contains(command, " completion ") {
			continue
		}
		if !strings.Contains(output, command+": ") && !strings.Contains(output, command+" (") {
			t.Errorf("the story never runs %s", command)
		}
	}
	for _, code := range "01234567" {
		if !strings.Contains(output, ": exit "+string(code)+"\n") {
			t.Errorf("no step exits %c", code)
		}
	}
}

// change replaces text in a sample. Breaks says whether that could break a program written against the sample.
type change struct {
	from, to string
	breaks   bool
}

func wantBreaksFound(t *testing.T, sample string, describe func(string) []string, changes []change) {
	t.Helper()
	for _, c := range changes {
		if !strings.Contains(sample, c.from) {
			t.Fatalf("the sample has no %q", c.from)
		}
		lost := broken(describe(sample), describe(strings.Replace(sample, c.from, c.to, 1)))
		if (len(lost) > 0) != c.breaks {
			t.Errorf("%q to %q loses %q", c.from, c.to, lost)
		}
	}
}

func TestAPIComparisonFindsBreaksAndAllowsAdditions(t *testing.T) {
	const sample = `package p
const Limit = 5
var Default string
type hidden struct { Reason string "json:reason"; private int }
type Error = hidden
func (hidden) Error() string { return "" }
type Doer interface { Do() }
func Call(name string, more ...int) (err error) { return nil }`
	describe := func(source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "p.go", source, 0)
		if err != nil {
			t.Fatal(err)
		}
		p, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return describePackage(p)
	}
	wantBreaksFound(t, sample, describe, []change{
		{"Limit = 5", "Limit = 6", true},
		{"Limit = 5", "Limit int = 5", true},
		{"Default string", "Default []byte", true},
		{"Reason string", "Reason int", true},
		{"json:reason", "json:why", true},
		{"private int", "private []int", true},
		{"(hidden) Error", "(*hidden) Error", true},
		{"Do()", "Do(); Undo()", true},
		{"func Call", "func call", true},
		{"...int", "[]int", true},
		{"name string", "title string", false},
		{"private int", "Added int", false},
		{"const Limit", "func Added() {}; const Limit", false},
	})
}

func TestFlagComparisonFindsBreaksAndAllowsAdditions(t *testing.T) {
	// The sample's words are a subcommand, and its flag's name, shorthand, type and default.
	describe := func(sample string) []string {
		words := strings.Fields(sample)
		root, sub := &cobra.Command{Use: "program"}, &cobra.Command{Use: words[0]}
		root.AddCommand(sub)
		if words[3] == "string" {
			sub.Flags().StringP(words[1], words[2], words[4], "")
		} else {
			sub.Flags().IntP(words[1], words[2], 5, "")
		}
		for _, added := range words[5:] {
			root.PersistentFlags().Bool(added, false, "")
		}
		var out bytes.Buffer
		root.SetOut(&out)
		_, _ = describeCommands(root) // It never fails.
		return splitLines(out.String())
	}
	wantBreaksFound(t, "send uses U string 5", describe, []change{
		{"send", "post", true},
		{"uses", "times", true},
		{"U", "T", true},
		{"string", "int", true},
		{"5", "6", true},
		{"5", "5 added", false},
	})
}

func TestJSONComparisonFindsBreaksAndAllowsAdditions(t *testing.T) {
	describe := func(output string) []string {
		lines, err := describeOutput(output)
		if err != nil {
			t.Fatal(err)
		}
		return lines
	}
	wantBreaksFound(t, `{"status":"done","message":"paid","items":[{"amount":5}],"problems":[]} {"last":true}`, describe, []change{
		{`"done"`, `"finished"`, true},
		{`"amount"`, `"total"`, true},
		{`5`, `"5"`, true},
		{`[]`, `null`, true},
		{`{"last":true}`, ``, true},
		{`"paid"`, `"refunded"`, false},
		{`"amount":5`, `"amount":6,"currency":"USD"`, false},
	})
}
