package shell

import (
	"path"
	"slices"
	"strings"
)

var (
	shells = []string{"sh", "bash", "dash", "zsh", "ksh"}
	// launchers run a command that stands among their arguments.
	launchers = []string{
		"builtin", "command", "doas", "env", "exec", "find", "flock", "ionice", "nice", "nohup", "setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs",
	}
	// gitSettings are the options before git's command that take the next word as their value.
	gitSettings = []string{"-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"}
)

// maxLaunched is how many of a launcher's words are tried as the start of a command.
const maxLaunched = 8

// inner guesses what else a command amounts to. A wrong guess costs nothing but a further judgment, and a program can always hide what it runs.
func (r *reader) inner(command Part) []Part {
	if r.depth == maxNesting {
		return []Part{{}}
	}
	within := &reader{budget: r.budget, depth: r.depth + 1}
	run := func(words []string) {
		part := Part{Words: words, More: command.More}
		part.Inner = within.inner(part)
		within.add(part)
	}
	words := command.Words
	switch program := words[0]; {
	case r.spent():
	case strings.Contains(program, "/") && isProgram(path.Base(program)) && path.Base(program) != program:
		run(slices.Concat([]string{path.Base(program)}, words[1:]))
	case program == "eval":
		within.read(strings.Join(words[1:], " "))
	case slices.Contains(shells, program):
		if text, ok := shellText(words[1:]); ok {
			within.read(text)
		}
	case slices.Contains(launchers, program):
		for i := 1; i < len(words) && len(within.parts) < maxLaunched; i++ {
			if isProgram(words[i]) && words[i][0] != '-' {
				run(words[i:])
			}
		}
	case program == "git":
		if rest := gitCommand(words[1:]); len(rest) < len(words[1:]) {
			run(slices.Concat(words[:1], rest))
		}
	}
	return within.parts
}

// shellText returns the line that a shell's arguments give it with -c.
func shellText(args []string) (text string, ok bool) {
	for _, arg := range args {
		isOption := strings.HasPrefix(arg, "-")
		if ok && !isOption {
			return arg, true
		}
		ok = ok || isOption && !strings.HasPrefix(arg, "--") && strings.Contains(arg, "c")
	}
	return "", false
}

// gitCommand returns git's arguments from its command on.
func gitCommand(args []string) []string {
	for len(args) > 1 && strings.HasPrefix(args[0], "-") {
		if slices.Contains(gitSettings, args[0]) {
			args = args[1:]
		}
		args = args[1:]
	}
	return args
}
