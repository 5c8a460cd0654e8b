// Package lazy compiles regular expressions at their first use. Every worker and every agent's
// command links many that it never needs, and a large one costs milliseconds and 100 KB or more.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp returns a function that returns the compiled expression, which must be valid.
func Regexp(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
