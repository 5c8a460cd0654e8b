package policy

import "strings"

// Pattern matches whole strings. * stands for any characters but a slash, and
// ** for any at all. Nothing else is special.
type Pattern string

// Match takes time in proportion to len(p) × len(s), whatever either holds.
func (p Pattern) Match(s string) bool {
	prefix := p.prefix()
	s, ok := strings.CutPrefix(s, prefix)
	rest := string(p[len(prefix):])
	switch {
	case !ok:
		return false
	case rest == "":
		return s == ""
	case rest == "*":
		return !strings.Contains(s, "/")
	case rest == "**":
		return true
	}
	// reached[i] says whether the pattern so far can match s[:i].
	reached := make([]bool, len(s)+1)
	reached[0] = true
	for rest != "" {
		if stars := len(rest) - len(strings.TrimLeft(rest, "*")); stars > 0 {
			for i := range len(s) {
				reached[i+1] = reached[i+1] || reached[i] && (stars > 1 || s[i] != '/')
			}
			rest = rest[stars:]
			continue
		}
		for i := len(s); i > 0; i-- {
			reached[i] = reached[i-1] && s[i-1] == rest[0]
		}
		reached[0], rest = false, rest[1:]
	}
	return reached[len(s)]
}

// prefix returns the literal text before the first star.
func (p Pattern) prefix() string {
	prefix, _, _ := strings.Cut(string(p), "*")
	return prefix
}

// MatchAny reports whether any of the patterns matches s.
func MatchAny(patterns []Pattern, s string) bool {
	for _, p := range patterns {
		if p.Match(s) {
			return true
		}
	}
	return false
}
