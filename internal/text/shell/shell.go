// Package shell finds what a command line would run, and which files it would redirect to or from.
// It parses as bash does. It lists what it knows to be harmless, so syntax that it has never heard of makes a script.
package shell

import (
	"errors"
	"io"
	"path"
	"runtime"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Part is one thing that a line does. With neither Words nor File, it stands for all that cannot be known: a script.
type Part struct {
	Words []string // of a command, as far as they are literal
	More  bool     // further words follow, which are not
	Inner []Part   // what the command may run in its turn, such as the text after sh -c

	File  string // of a redirection: absolute, below ~/, or from the folder in which the line starts
	Write bool
}

// The limits on a line.
const (
	maxParts   = 1024
	maxNodes   = 50_000
	maxFrames  = 2000 // of the parser's stack, whose own bound allows many megabytes
	maxNesting = 4    // of lines within lines
)

// ErrTooLarge is for a line past those limits. It cannot pass as a script, since padding would then hide any command.
var ErrTooLarge = errors.New("the line has too many commands, or is nested too deeply; put it in a file, or work in smaller steps")

// Parse returns the parts of a line. There is at least one.
func Parse(line string) ([]Part, error) {
	r := &reader{budget: &budget{}}
	r.read(line)
	if r.spent() {
		return nil, ErrTooLarge
	}
	return r.parts, nil
}

// Files returns the redirections among some parts and their inner ones, in order.
func Files(parts []Part) (files []string) {
	for _, part := range parts {
		if part.File != "" {
			files = append(files, part.File)
		}
		files = append(files, Files(part.Inner)...)
	}
	return files
}

// budget is shared by a line and those within it.
type budget struct {
	count, nodes int
	tooDeep      bool
	moved        bool // some command changes the folder
}

func (b *budget) spent() bool { return b.count > maxParts || b.nodes > maxNodes || b.tooDeep }

// reader collects the parts of one line.
type reader struct {
	*budget
	depth  int
	parts  []Part
	unsure bool
}

// shallow is a line's text, which ends early if the parser that reads it has gone too deep.
type shallow struct {
	io.Reader
	*budget
}

func (s shallow) Read(p []byte) (int, error) {
	if runtime.Callers(maxFrames, make([]uintptr, 1)) > 0 {
		s.tooDeep = true
		return 0, ErrTooLarge
	}
	return s.Reader.Read(p)
}

func (r *reader) read(line string) {
	r.unsure = strings.ContainsFunc(line, isOdd)
	parser := syntax.NewParser(syntax.Variant(syntax.LangBash), syntax.KeepComments(true))
	var statements []*syntax.Stmt
	// A shell runs the statements that come before a syntax error.
	for statement, err := range parser.StmtsSeq(shallow{strings.NewReader(line), r.budget}) {
		r.unsure = r.unsure || err != nil
		r.tooDeep = r.tooDeep || err != nil && strings.Contains(err.Error(), "nesting is deeper")
		if statement != nil {
			statements = append(statements, statement)
		}
	}
	for _, statement := range statements {
		syntax.Walk(statement, r.visit)
	}
	if r.unsure || r.parts == nil {
		r.add(Part{})
	}
}

func (r *reader) add(part Part) {
	r.count++
	r.parts = append(r.parts, part)
}

func (r *reader) visit(node syntax.Node) (deeper bool) {
	r.nodes++
	if r.spent() {
		return false
	}
	switch node := node.(type) {
	case nil, *syntax.BinaryCmd, *syntax.Subshell, *syntax.Block, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
	case *syntax.Stmt:
		r.unsure = r.unsure || node.Coprocess || node.Disown
	case *syntax.CallExpr:
		r.command(node)
	case *syntax.Redirect:
		r.redirection(node)
	case *syntax.CmdSubst:
		_, isText := quotedText(node)
		r.unsure = r.unsure || !isText
		return !isText
	default:
		// guard "hook: unknown syntax is a script"
		r.unsure = true
	}
	return true
}

func (r *reader) command(call *syntax.CallExpr) {
	var part Part
	for _, word := range call.Args {
		text, known, sure := literal(word)
		r.unsure = r.unsure || !sure
		if !known {
			part.More = true
			break
		}
		part.Words = append(part.Words, text)
	}
	if len(part.Words) == 0 || !isProgram(part.Words[0]) {
		r.unsure = true
		return
	}
	r.moved = r.moved || slices.ContainsFunc(part.Words, func(word string) bool { return word == "cd" || word == "pushd" || word == "popd" })
	part.Inner = r.inner(part)
	r.add(part)
}

func (r *reader) redirection(redirect *syntax.Redirect) {
	if redirect.N != nil && strings.Trim(redirect.N.Value, digits) != "" { // It sets a variable.
		r.unsure = true
	}
	file, sure := fileName(redirect.Word)
	read, write := false, false
	switch redirect.Op {
	case syntax.Hdoc, syntax.DashHdoc: // Its text is visited next.
		return
	case syntax.WordHdoc:
	case syntax.DplIn, syntax.DplOut:
		sure = sure && (file == "-" || strings.Trim(file, digits) == "")
	case syntax.RdrIn:
		read = true
	case syntax.RdrOut, syntax.AppOut, syntax.RdrAll, syntax.AppAll, syntax.RdrClob:
		write = true
	case syntax.RdrInOut:
		read, write = true, true
	default:
		sure = false
	}
	relative := !path.IsAbs(file) && !strings.HasPrefix(file, "~/")
	if !sure || (read || write) && (file == "" || relative && r.moved || strings.ContainsAny(file, "\n\t")) {
		r.unsure = true
		return
	}
	if slices.Contains([]string{"/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"}, file) {
		return
	}
	if read {
		r.add(Part{File: file})
	}
	if write {
		r.add(Part{File: file, Write: true})
	}
}
