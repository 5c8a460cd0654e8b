package tomlfile

import (
	"regexp"
	"strings"

	"github.com/BurntSushi/toml"
)

// commentOrString matches the comments and strings, in which brackets and line ends are only text.
var commentOrString = regexp.MustCompile(`#.*|"""(?s:\\.|[^\\])*?"{3,5}|'''(?s:.)*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*'`)

// skeleton returns source with its comments and strings blanked out, at the same length.
func skeleton(source string) string {
	return commentOrString.ReplaceAllStringFunc(source, func(s string) string { return strings.Repeat(" ", len(s)) })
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

// position is the line that first defines a key or an item of a list, and the positions inside it.
type position struct {
	line  int
	keys  map[string]*position
	items []*position // of a list of tables
}

// lookUpOrAdd returns the position of a key, which it adds if it is new. In a list of tables it takes the latest.
func (p *position) lookUpOrAdd(key toml.Key, line int) *position {
	for _, name := range key {
		if len(p.items) > 0 {
			p = p.items[len(p.items)-1]
		}
		if p.keys == nil {
			p.keys = map[string]*position{}
		}
		if p.keys[name] == nil {
			p.keys[name] = &position{line: line}
		}
		p = p.keys[name]
	}
	return p
}

// positions finds every key's line in one pass. The parser keeps no positions, but it
// lists the keys in order, and each of them is one header or one = of the skeleton.
func positions(source, bare string, keys []toml.Key) *position {
	top, line := &position{line: 1}, 1
	var open []*position // for each open bracket of a value: its list, or nil if it is an inline table
	var latest *position // the key whose value is being read; nil before a line's =
	next := func() *position {
		if len(keys) == 0 {
			return &position{}
		}
		key := keys[0]
		keys = keys[1:]
		return top.lookUpOrAdd(key, line)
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
				table.items = append(table.items, &position{line: line})
				i++
			}
		case c == '[':
			open = append(open, latest)
		case c == '{':
			if len(open) > 0 && open[len(open)-1] != nil {
				list := open[len(open)-1]
				list.items = append(list.items, &position{line: line})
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
	at := f.positions()
	for _, step := range path {
		var inner *position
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
