package process

import (
	"bytes"
	"path/filepath"
	"strings"

	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
)

// maxInterpreters is how many #! lines the kernel follows.
const maxInterpreters = 4

// bindInterpreters binds the program that a #! line names, and the one that env would find for it.
func (l *launch) bindInterpreters(script content, depth int) error {
	line, ok := bytes.CutPrefix(script.head, []byte("#!"))
	if !ok {
		return nil
	}
	line, _, _ = bytes.Cut(line, []byte("\n"))
	words := strings.Fields(string(line))
	refuse := func(why string) error { return effect.Refuse(reasons.InvalidScript, "the script's #! line %s", why) }
	switch {
	case bytes.HasSuffix(line, []byte("\r")):
		return refuse("ends in a carriage return; save it with LF line endings")
	case len(words) == 0 || len(line) > 250 || depth == maxInterpreters || bytes.ContainsFunc(line, func(r rune) bool { return r > '~' || r < ' ' && r != '\t' }):
		return refuse("is empty, too long, not plain text, or leads through too many others")
	}
	paths := words[:1]
	if filepath.Base(words[0]) == "env" {
		rest := words[1:]
		if len(rest) > 0 && rest[0] == "-S" {
			rest = rest[1:]
		}
		if len(rest) == 0 || !unquotedWord.MatchString(rest[0]) || strings.ContainsAny(rest[0], "/=") || rest[0][0] == '-' {
			return refuse("must give env the bare name of an interpreter")
		}
		paths = []string{words[0], lookUp(l.searchPath(), rest[0])}
	}
	for _, path := range paths {
		if path != filepath.Clean(path) || !l.inPlace(path) || !l.inPlace(resolved(path)) {
			return refuse("must name an interpreter under /usr or /bin, or in one of its grant's mounts")
		}
		if l.plan.Facts["interpreter "+resolved(path)] != "" {
			continue
		}
		c, err := l.readInstalled(path)
		if err == errNotFound { //nolint:errorlint // It is never wrapped.
			return refuse("names an interpreter that is not installed")
		}
		if err != nil {
			return err
		}
		l.plan.Facts["interpreter "+c.name] = c.digest
		l.show("Interpreter", c.String())
		if err := l.bindInterpreters(c, depth+1); err != nil {
			return err
		}
	}
	return nil
}
