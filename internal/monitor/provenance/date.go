package provenance

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"countersign/internal/text/lazy"
)

const (
	monthName = `(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b`
	ordinal   = `(\d\d?)(?:st|nd|rd|th)?\b`
	span      = ordinal + `(?:\s*(?:to|until|through|and|-|–)\s*(?:the\s+)?` + ordinal + `)?`
)

var (
	timestamp  = lazy.Regexp(`^(\d{4}-\d\d-\d\d)(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d:\d\d)?)?$`)
	isoDates   = lazy.Regexp(`\b(\d{4}-\d\d-\d\d)(?:T|\b)`)
	monthFirst = lazy.Regexp(`(?i)\b` + monthName + `\.?\s+(?:the\s+)?` + span + `(?:$|[^:]|:\D)`)
	dayFirst   = lazy.Regexp(`(?i)(?:^|[^\w:.])` + span + `\s+(?:of\s+)?` + monthName)
	years      = lazy.Regexp(`\b(?:19|20)\d\d\b`)
)

// Day returns the date of a text that is an ISO date, with or without a time, and otherwise "".
func Day(text string) string {
	if m := timestamp().FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}

// days returns a test of whether a task names a day: as an ISO date, or with its month in words and, if the
// task has any years, in one of those. A form such as 5/6 is read differently around the world, so it names none.
func days(task string) func(day string) bool {
	named, stated := map[string]bool{}, years().FindAllString(task, -1)
	for _, m := range isoDates().FindAllStringSubmatch(task, -1) {
		named[m[1]] = true
	}
	add := func(month string, ends ...string) {
		for _, end := range ends {
			named[strings.ToLower(month[:3])+strings.TrimLeft(end, "0")] = true
		}
	}
	for _, m := range monthFirst().FindAllStringSubmatch(task, -1) {
		add(m[1], m[2], m[3])
	}
	for _, m := range dayFirst().FindAllStringSubmatch(task, -1) {
		add(m[3], m[1], m[2])
	}
	return func(day string) bool {
		t, err := time.Parse(time.DateOnly, day)
		return err == nil && (named[day] ||
			named[strings.ToLower(t.Format("Jan"))+strconv.Itoa(t.Day())] && (stated == nil || slices.Contains(stated, day[:4])))
	}
}
