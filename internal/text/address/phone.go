package address

import (
	"strings"
	"unicode"

	"countersign/internal/text/lazy"
)

// lineDigits at the end of a number are the same in all its spellings.
const lineDigits = 6

var phoneShape = lazy.Regexp(`^\+[1-9][0-9]{6,14}$`)

// IsPhone reports whether s is a phone number in E.164 form.
func IsPhone(s string) bool { return phoneShape().MatchString(s) }

// ParsePhone returns the E.164 form of a number as it may be pasted from a document: with any kind of
// space or dash, and with a trunk prefix as in +44 (0)20, which is dialled only from within the country.
func ParsePhone(text string) (string, bool) {
	phone := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Zs, unicode.Pd) || strings.ContainsRune("().", r) {
			return -1
		}
		return r
	}, strings.Replace(text, "(0)", "", 1))
	if !IsPhone(phone) {
		return "", false
	}
	return phone, true
}

// ParseStrictPhone is ParsePhone for a number that grants authority. It refuses unusual punctuation, and
// leaves a "(0)" for the writer to remove.
func ParseStrictPhone(text string) (string, bool) {
	phone := CompactPhone(text)
	return phone, IsPhone(phone) && !strings.Contains(text, "(0)")
}

var punctuation = strings.NewReplacer(" ", "", "\u00a0", "", "-", "", ".", "", "(", "", ")", "")

// CompactPhone removes the usual punctuation from a number, or from a pattern of numbers.
func CompactPhone(text string) string { return punctuation.Replace(text) }

// PhonesAlike reports whether two numbers could be spellings of one phone.
//
// Spellings differ by digits that one has and the other lacks, after the country code or the area code:
// a trunk 0, Mexico's 1, Argentina's 9 or 15, Brazil's ninth digit.
func PhonesAlike(a, b string) bool {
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
