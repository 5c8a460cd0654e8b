package tomlfile

import (
	"regexp"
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
func tooDeep(source, bare string) (line int) {
	depth, dots := 0, 0
	for i, c := range []byte(bare) {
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

// place is the line that first defines a key or an item of a list, and the places inside it.
type place struct {
	line  int
	keys  map[string]*place
	items []*place // of a list of tables
}

// reach returns the place of a key, which it adds if it is new. In a list of tables it takes the latest.
func (p *place) reach(key toml.Key, line int) *place {
	for _, name := range key {
		if len(p.items) > 0 {
			p = p.items[len(p.items)-1]
		}
		if p.keys == nil {
			p.keys = map[string]*place{}
		}
		if p.keys[name] == nil {
			p.keys[name] = &place{line: line}
		}
		p = p.keys[name]
	}
	return p
}

// places finds every key's line in one pass. The parser keeps no positions, but it
// lists the keys in order, and each of them is one header or one = of the skeleton.
func places(source, bare string, keys []toml.Key) *place {
	top, line := &place{line: 1}, 1
	var open []*place // for each open bracket of a value: its list, or nil if it is an inline table
	var latest *place // the key whose value is being read; nil before a line's =
	next := func() *place {
		if len(keys) == 0 {
			return &place{}
		}
		key := keys[0]
		keys = keys[1:]
		return top.reach(key, line)
	}
	for i := 0; i < len(bare); i++ {
		if source[i] == '\n' {
			line++
		}
		switch c := bare[i]; {
		case c == '=':
			latest = next()
		case c == '\n' && len(open) == 0:
			latest = nil
		case c == '[' && latest == nil:
			table := next()
			if strings.HasPrefix(bare[i:], "[[") {
				table.items = append(table.items, &place{line: line})
				i++
			}
		case c == '[':
			open = append(open, latest)
		case c == '{':
			if len(open) > 0 && open[len(open)-1] != nil {
				list := open[len(open)-1]
				list.items = append(list.items, &place{line: line})
			}
			open = append(open, nil)
		case (c == ']' || c == '}') && len(open) > 0:
			open = open[:len(open)-1]
		}
	}
	return top
}

// line returns the line that defines path, or as much of it as exists.
func (f *File) line(path []any) int {
	at := f.places()
	for _, step := range path {
		var inner *place
		switch step := step.(type) {
		case string:
			inner = at.keys[step]
		case int:
			if step < len(at.items) {
				inner = at.items[step]
			}
		}
		if inner == nil {
			break
		}
		at = inner
	}
	return at.line
}
