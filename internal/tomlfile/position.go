package tomlfile

import (
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/BurntSushi/toml"
)

// opaque matches the comments and strings, in which brackets and line ends are only text.
var opaque = regexp.MustCompile(`#.*|"""(?s:\\.|[^\\])*?"{3,5}|'''(?s:.)*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'`)

// skeleton returns source with its comments and strings blanked out, at the same length.
func skeleton(source string) string {
	return opaque.ReplaceAllStringFunc(source, func(s string) string { return strings.Repeat(" ", len(s)) })
}

func lineAt(source string, offset int) int { return 1 + strings.Count(source[:offset], "\n") }

// tooDeep returns the line where brackets or the parts of a dotted key pass the limit, or 0.
func tooDeep(source string) (line int) {
	depth, dots := 0, 0
	for i, c := range []byte(skeleton(source)) {
		switch c {
		case '[', '{':
			depth++
		case ']', '}':
			depth = max(depth-1, 0)
		case '.':
			dots++
		case '=', ',', '\n':
			dots = 0
		}
		if max(depth, dots) > maxNesting {
			return lineAt(source, i)
		}
	}
	return 0
}

// line finds the shortest run of lines that defines path. The parser keeps no
// positions for keys, and this way it stays the only judge of the syntax.
func (f *File) line(path []any) int {
	for len(path) > 0 && !defines(f.tables[0].values, path) {
		path = path[:len(path)-1]
	}
	bare := f.skeleton()
	lines := slices.Collect(strings.Lines(bare))
	starts := make([]int, len(lines)+1)
	for i, line := range lines {
		starts[i+1] = starts[i] + len(line)
	}
	n := sort.Search(len(lines)-1, func(n int) bool {
		end, values := starts[n+1], map[string]any{}
		_, err := toml.Decode(f.source[:end]+closers(bare[:end]), &values)
		return err == nil && defines(values, path)
	})
	return lineAt(f.source, starts[n])
}

// closers returns the brackets that end a skeleton which was cut inside a list or an inline table.
func closers(bare string) string {
	var open []byte
	for _, c := range []byte(bare) {
		switch c {
		case '[':
			open = append(open, ']')
		case '{':
			open = append(open, '}')
		case ']', '}':
			open = open[:max(len(open)-1, 0)]
		}
	}
	slices.Reverse(open)
	return string(open)
}

func defines(value any, path []any) bool {
	if len(path) == 0 {
		return true
	}
	if key, ok := path[0].(string); ok {
		table, _ := value.(map[string]any)
		inner, ok := table[key]
		return ok && defines(inner, path[1:])
	}
	list, _ := tables(value)
	i, _ := path[0].(int)
	return i < len(list) && defines(list[i], path[1:])
}
