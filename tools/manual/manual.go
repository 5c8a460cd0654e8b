// Package manual makes a program's manual page and Markdown reference from its cobra commands.
//
// Only each program's test imports it, which keeps cobra/doc out of the installed binaries.
// The results are committed, so that scripts/install needs no Go toolchain.
package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"countersign/internal/cli"
)

// Check fails a test in cmd/NAME unless the committed pages match the program's commands.
// Under scripts/manual it rewrites them.
func Check(t *testing.T, root *cobra.Command) {
	t.Helper()
	cli.AddCommonFlags(root)
	root.InitDefaultVersionFlag()
	commands := visible(root)
	for _, cmd := range commands {
		cmd.DisableAutoGenTag = true
		cmd.Short = asMarkdown(cmd.Short)
		cmd.Long = asMarkdown(cmd.Long)
	}

	reference, err := markdown(commands)
	if err != nil {
		t.Fatal(err)
	}
	compare(t, filepath.Join("docs/reference/commands", root.Name()+".md"), reference)

	page, err := manPage(commands)
	if err != nil {
		t.Fatal(err)
	}
	compare(t, filepath.Join("packaging/man", root.Name()+".1"), page)
}

func compare(t *testing.T, name, want string) {
	t.Helper()
	path := filepath.Join("..", "..", name)
	if os.Getenv("COUNTERSIGN_UPDATE_MANUAL") != "" {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil || string(got) != want {
		t.Errorf("%s is missing or out of date; run scripts/manual", name)
	}
}

// visible returns a command and all those below it that --help lists.
func visible(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			all = append(all, visible(sub)...)
		}
	}
	return all
}

var escapeMarkdown = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `<`, `\<`, ` _`, ` \_`)

// asMarkdown prepares help text for cobra/doc, which reads it as Markdown. Indented lines become a code block.
func asMarkdown(text string) string {
	var out strings.Builder
	inBlock := false
	for line := range strings.Lines(text) {
		indented := strings.HasPrefix(line, "  ")
		if indented != inBlock {
			out.WriteString("\n")
		}
		inBlock = indented
		if indented {
			out.WriteString("  " + line)
		} else {
			out.WriteString(escapeMarkdown.Replace(line))
		}
	}
	return out.String()
}

// markdown joins cobra's page for each command into one for the program.
func markdown(commands []*cobra.Command) (string, error) {
	var out strings.Builder
	fmt.Fprintf(&out, "<!-- scripts/manual writes this page from the program's help. -->\n# Reference for %s\n\n", commands[0].Name())
	for _, cmd := range commands {
		var page strings.Builder
		if err := doc.GenMarkdown(cmd, &page); err != nil {
			return "", err
		}
		out.WriteString(before(page.String(), "### Options inherited from parent commands", "### SEE ALSO"))
	}
	return strings.TrimSpace(out.String()) + "\n", nil
}

var (
	heading          = regexp.MustCompile(`(?m)^\.SH (.*)$`)
	option           = regexp.MustCompile(`(?m)^(?:\.PP\n)?(\\fB-.*)\n\t`) // a flag, and the tab before its help
	blankBeforeMacro = regexp.MustCompile(`\n{2,}\.`)
	hyphen           = regexp.MustCompile(`\\?-`)
)

// manPage joins cobra's page for each command into one for the program. scripts/install fills in @VERSION@.
func manPage(commands []*cobra.Command) (string, error) {
	for _, cmd := range commands {
		// Unlike the Markdown generator, the one for manual pages does not put flags in a code block.
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { f.Usage = escapeMarkdown.Replace(f.Usage) })
	}
	var body strings.Builder
	for i, cmd := range commands {
		var page strings.Builder
		if err := doc.GenMan(cmd, nil, &page); err != nil {
			return "", err
		}
		text := before(page.String(), ".SH OPTIONS INHERITED", ".SH EXAMPLE", ".SH SEE ALSO")
		if _, example, found := strings.Cut(before(page.String(), ".SH SEE ALSO"), ".SH EXAMPLE"); found {
			text += ".SH EXAMPLE" + example
		}
		if i == 0 {
			_, sections, _ := strings.Cut(text, ".SH NAME")
			body.WriteString(".SH NAME" + sections)
			continue
		}
		if i == 1 {
			body.WriteString(".SH COMMANDS\n")
		}
		_, text, _ = strings.Cut(text, ".SH SYNOPSIS\n")
		_, name, _ := strings.Cut(cmd.CommandPath(), " ")
		fmt.Fprintf(&body, ".SS %s\n%s", name, heading.ReplaceAllString(text, ".PP\n.B $1\n.br"))
	}
	body.WriteString(".SH SEE ALSO\nThe pages in share/doc/countersign/docs.\n")

	title := fmt.Sprintf(".TH %s 1 \"\" \"@VERSION@\" Countersign\n.nh\n.ad l\n", strings.ToUpper(commands[0].Name()))
	text := option.ReplaceAllString(body.String(), ".TP\n$1\n\\&")
	// Some formatters print a bare - as a typographic hyphen, and ' as a curly quote. Neither can be pasted into a shell.
	text = hyphen.ReplaceAllLiteralString(text, `\-`)
	text = strings.ReplaceAll(text, "'", `\(aq`)
	// A blank line in the source would add to the space that the macros leave.
	return ".\\\" scripts/manual writes this page from the program's help.\n" + title + blankBeforeMacro.ReplaceAllString(text, "\n."), nil
}

// before returns text up to the earliest of the markers.
func before(text string, markers ...string) string {
	for _, marker := range markers {
		text, _, _ = strings.Cut(text, marker)
	}
	return text
}
