package provenance

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const (
	address = `[\pL\pN._%+'-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)*`
	phone   = `\+\d(?:[ ().-]{0,2}\d){6,14}`
	host    = `(?:[\pL\pN-]+\.)+(?:\pL{2,}|xn--[\w-]+)|\d{1,3}(?:\.\d{1,3}){3}`
	tail    = `[^\s<>"]`
)

var (
	addresses = regexp.MustCompile(address)
	phones    = regexp.MustCompile(phone)
	links     = regexp.MustCompile(`(?i:[a-z][a-z0-9+.-]*://|\b(?:https?|mailto|tel|sms|data|javascript):)` + tail + `+|` + address + `|` + phone +
		`|(?:` + host + `)(?::\d+)?(?:[/?#]` + tail + `*)?` +
		`|\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}[A-Z0-9]{0,3}\b` + // an IBAN
		`|\(?\b\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b`) // a North American number
	disguises = strings.NewReplacer("。", ".", "[.]", ".", "(.)", ".", "[dot]", ".", "(dot)", ".", " [dot] ", ".", " (dot) ", ".",
		"[at]", "@", "(at)", "@", " [at] ", "@", " (at) ", "@")
)

// Links returns up to n of the links, host names, email addresses, phone numbers
// and IBANs in free text, seeing through wide letters and invisible characters.
func Links(text string, n int) []string {
	text = strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			return -1
		}
		return r
	}, norm.NFKC.String(text))
	found := links.FindAllString(disguises.Replace(text), n)
	for i, link := range found {
		found[i] = strings.Trim(strings.TrimRight(link, ".,;:!?)]}"), "'")
	}
	return found
}

func digitsOf(s string) string {
	return strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, s)
}

// inTask reports whether the task holds key as a whole value, and with a noun, as the key of that.
func inTask(task, key, noun string) bool {
	for _, kind := range []*regexp.Regexp{phones, addresses} {
		if kind.FindString(key) == key {
			for _, at := range kind.FindAllStringIndex(task, -1) {
				if Key(strings.TrimLeft(task[at[0]:at[1]], "'")) == key && opens(task[:at[0]]) && closes(task[at[1]:]) {
					return true
				}
			}
			return false
		}
	}
	for from := 0; ; from++ {
		i := strings.Index(task[from:], key)
		if i < 0 {
			return false
		}
		from += i
		before, after := task[:from], task[from+len(key):]
		if opens(before) && closes(after) && (noun == "" || names(before, noun) && !priced(before, after)) {
			return true
		}
	}
}

// opens and closes report whether a value can start after, or end before, this
// text. Punctuation counts only where it does not join two parts of one value.
func opens(before string) bool {
	r, size := utf8.DecodeLastRuneInString(before)
	if strings.ContainsRune(":=,;#", r) {
		earlier, _ := utf8.DecodeLastRuneInString(before[:len(before)-size])
		return !unicode.IsDigit(earlier)
	}
	return before == "" || unicode.IsSpace(r) || strings.ContainsRune("\"'`([{<“‘«", r)
}

func closes(after string) bool {
	rest := strings.TrimLeft(after, ".,;:!?")
	r, _ := utf8.DecodeRuneInString(rest)
	return rest == "" || unicode.IsSpace(r) || strings.ContainsRune("\"'`)]}>”’»", r)
}

// names reports whether the text ends by naming a noun, as in "order #" or "orders 1001 and".
func names(before, noun string) bool {
	words := strings.FieldsFunc(strings.ToLower(before[max(0, len(before)-200):]), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	for i := len(words) - 1; i >= 0; i-- {
		switch word := words[i]; {
		case stem(word) == stem(noun) || strings.HasSuffix(stem(noun), "_"+stem(word)):
			// Only a plural can head a list: in "order 1001, 2 items" the 2 is no order.
			between := strings.Join(words[i+1:], "")
			return digitsOf(between) == "" || strings.HasSuffix(word, "s") || strings.Contains(between, "and")
		case word != digitsOf(word) && !strings.Contains(" no nr number numbers id ids is and or ", " "+word+" "):
			return false
		}
	}
	return false
}
