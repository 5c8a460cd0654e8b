package sandbox

import (
	"slices"
	"strings"
)

func (s *Spec) find(name string) int {
	return slices.IndexFunc(s.Env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
}

// Getenv returns the value that the program will find in a variable, or "".
func (s *Spec) Getenv(name string) string {
	i := s.find(name)
	if i < 0 {
		return ""
	}
	return s.Env[i][len(name)+1:]
}

// DefaultEnv adds each NAME=value whose name is not yet set.
func (s *Spec) DefaultEnv(pairs ...string) {
	for _, pair := range pairs {
		if name, _, _ := strings.Cut(pair, "="); s.find(name) < 0 {
			s.Env = append(s.Env, pair)
		}
	}
}
