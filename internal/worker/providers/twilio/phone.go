package twilio

import (
	"regexp"
	"strings"
)

// lineDigits at the end of a number are the same in all its spellings.
const lineDigits = 6

var phoneShape = regexp.MustCompile(`^\+[1-9][0-9]{6,14}$`)

// IsPhone reports whether s is a phone number in E.164 form.
func IsPhone(s string) bool { return phoneShape.MatchString(s) }

// Alike reports whether two numbers could be spellings of one phone.
//
// Spellings differ by digits that one has and the other lacks, after the country code or the area code:
// a trunk 0, Mexico's 1, Argentina's 9 or 15, Brazil's ninth digit.
func Alike(a, b string) bool {
	a, b = Digits(a), Digits(b)
	if len(a) == len(b) {
		return a == b && a != ""
	}
	if min(len(a), len(b)) <= lineDigits {
		return false
	}
	return a[0] == b[0] && strings.HasSuffix(a, b[len(b)-lineDigits:])
}

// Digits returns the ASCII digits of s.
func Digits(s string) string {
	return strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, s)
}
