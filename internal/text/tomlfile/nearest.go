package tomlfile

import (
	"strings"
)

// Hint is an argument of Errorf that takes work to find, which is done only if the problem is shown.
type Hint func() string

func (h Hint) String() string { return h() }

// Nearest returns the choice that is fewest edits from word, ignoring case.
func Nearest(word string, choices []string) string {
	word = strings.ToLower(word[:min(len(word), 100)])
	best, least := "", 1<<30
	for _, choice := range choices {
		if d := distance(word, strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	return best
}

// Near returns the choice that word could be a slip for, or "".
func Near(word string, choices []string) string {
	nearest := Nearest(word, choices)
	if len(word) > 100 || distance(strings.ToLower(word), nearest) > 1+len(nearest)/8 {
		return ""
	}
	return nearest
}

// distance is the Levenshtein distance.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
