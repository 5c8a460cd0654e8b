package provenance

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"countersign/internal/text/lazy"
	"countersign/pkg/action"
)

// marks gives the currencies that a sign or word can stand for.
var marks = map[string]string{
	"$": dollars, "dollar": dollars, "dollars": dollars, "us$": "USD", "€": "EUR", "euro": "EUR", "euros": "EUR",
	"£": "GBP", "pound": "GBP", "pounds": "GBP", "¥": "JPY CNY", "yen": "JPY", "₹": "INR", "rupees": "INR", "₩": "KRW",
}

const dollars = "USD CAD AUD NZD SGD HKD MXN"

var (
	numbers    = lazy.Regexp(`\d(?:[\d.,]*\d)?`)
	markBefore = lazy.Regexp(`(?:(\d ?)|^|[^\pL])((?i:us)?\p{Sc}|[A-Z]{3})( ?)$`)
	markAfter  = lazy.Regexp(`^( ?)(\p{Sc}|\pL+)( ?\d)?`)
	// With three digits after each, a separator is for thousands; with two after the last, that one is for decimals.
	pointed = lazy.Regexp(`^\d{1,3}(,\d{3})+(\.\d{1,2})?$`)
	commaed = lazy.Regexp(`^(\d+|\d{1,3}(\.\d{3})+),\d{2}$`)
)

// currencies returns what a sign, code or word can stand for, or "".
func currencies(mark string) string {
	if codes := marks[strings.ToLower(mark)]; codes != "" {
		return codes
	}
	if code, err := action.ParseCurrency(mark); err == nil && (mark == code || code == "USD" || code == "EUR" || code == "GBP") {
		return code
	}
	if r, _ := utf8.DecodeRuneInString(mark); unicode.Is(unicode.Sc, r) {
		return "other"
	}
	return ""
}

// marked returns the currencies that the marks on each side of a number stand for.
// A mark between two numbers, as in "order 1001 $20", belongs to the one that it
// touches, and if it touches neither, only to one with cents.
func marked(before, number, after string) (left, right string) {
	owns := func(gap, rival string) bool {
		return rival == "" || strings.Contains(rival, " ") && (gap == "" || hasCents(number))
	}
	if m := markBefore().FindStringSubmatch(before[max(0, len(before)-12):]); m != nil && owns(m[3], m[1]) {
		left = currencies(m[2])
	}
	if m := markAfter().FindStringSubmatch(after[:min(len(after), 16)]); m != nil && owns(m[1], m[3]) {
		right = currencies(m[2])
	}
	return left, right
}

func hasCents(number string) bool {
	return len(number) > 3 && strings.LastIndexAny(number, ".,") == len(number)-3
}

func minor(number, currency string) (int64, bool) {
	if unit, _ := action.ParseMoney("1", currency); pointed().MatchString(number) && (unit.Minor < 1000 || strings.Contains(number, ".")) {
		number = strings.ReplaceAll(number, ",", "")
	} else if commaed().MatchString(number) {
		number = strings.NewReplacer(".", "", ",", ".").Replace(number)
	}
	m, err := action.ParseMoney(number, currency)
	return m.Minor, err == nil
}

// Amounts returns what a text states as amounts of a currency: numbers with its
// sign, code or name, and numbers with no currency and exactly two decimals.
func Amounts(text, currency string) (all []int64) {
	for _, at := range numbers().FindAllStringIndex(text, -1) {
		before, number, after := text[:at[0]], text[at[0]:at[1]], text[at[1]:]
		left, right := marked(before, number, after)
		fits := func(codes string) bool { return codes == "" || strings.Contains(codes, currency) }
		stated := left+right != "" || hasCents(number) && number[len(number)-3] == '.'
		if !stated || !fits(left) || !fits(right) || left == "" && !opens(before) || right == "" && !closes(after) {
			continue
		}
		if n, ok := minor(number, currency); ok {
			all = append(all, n)
		}
	}
	return all
}

// Total reads a field that holds one amount, in major units. It fails if the
// field, or the record's own currency, says that it is in another.
func Total(field, stated, currency string) (int64, bool) {
	field = strings.TrimSpace(field)
	if stated != "" && !strings.EqualFold(strings.TrimSpace(stated), currency) {
		return 0, false
	}
	if numbers().FindString(field) == field {
		return minor(field, currency)
	}
	if all := Amounts(field, currency); len(all) == 1 && len(numbers().FindAllString(field, 2)) == 1 && !strings.ContainsAny(field, "-(") {
		return all[0], true
	}
	return 0, false
}
