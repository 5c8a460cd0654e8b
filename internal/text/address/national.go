package address

import "strings"

// IsNational reports whether text is a phone number with no calling code.
func IsNational(text string) bool {
	digits := len(Digits(text))
	return digits >= 7 && digits <= 15 && strings.Trim(text, "0123456789 ()./-") == ""
}

// International returns a national number as it is dialled from anywhere, given its country's calling
// code. It returns any other text as it is, and so a number that may have that code already.
func International(text, code string) string {
	digits := Digits(text)
	northAmerican := strings.TrimPrefix(digits, "1")
	switch {
	case !IsNational(text):
		return text
	case code == "+1" && len(northAmerican) == 10:
		return code + northAmerican
	case code == "+1":
		return text
	case strings.HasPrefix(digits, "00"):
		return "+" + digits[2:]
	case code == "+7" && len(digits) == 11 && digits[0] == '8', code == "+36" && strings.HasPrefix(digits, "06"):
		return text // These have other prefixes than 0 for a call within the country.
	case digits[0] == '0' && code != "+39": // Italy keeps its zero.
		return code + digits[1:]
	case strings.HasPrefix(digits, code[1:]):
		return text
	}
	return code + digits
}
