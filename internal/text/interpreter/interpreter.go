// Package interpreter knows by name the common programs that run whatever they
// are handed. The lists advise and never refuse, so they need not be complete.
package interpreter

import (
	"path"
	"slices"
	"strings"
)

var (
	languages = strings.Fields("sh bash dash ash zsh ksh mksh csh tcsh fish pwsh python pypy perl ruby node nodejs deno bun php lua luajit tclsh Rscript julia awk gawk mawk")
	launchers = strings.Fields("env xargs find busybox make sed git tar timeout nice nohup setsid stdbuf npm npx pip go cargo java")
)

// Is reports whether a program is a shell or an interpreter, of any version.
func Is(program string) bool { return listed(languages, program) }

// RunsOthers reports whether a program's arguments or input can make it run any other.
func RunsOthers(program string) bool { return Is(program) || listed(launchers, program) }

func listed(names []string, program string) bool {
	return slices.Contains(names, strings.TrimRight(path.Base(program), "0123456789."))
}
