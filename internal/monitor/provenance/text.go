package provenance

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"countersign/internal/text/address"
	"countersign/internal/text/lazy"
	"countersign/pkg/policy"
)

const (
	host = `(?:[\pL\pM\pN-]+\.)+(?:xn--[\w-]+|[\pL\pM]{2,})|\d{1,3}(?:\.\d{1,3}){3}`
	tail = `[^\s<>"]`

	// maxUnbroken is how far a word may go on after a link in it, before all of that counts as the link.
	maxUnbroken = 256
)

var (
	addresses = lazy.Regexp(address.EmailInText)
	phones    = lazy.Regexp(address.PhoneInText)
	links     = lazy.Regexp(`(?i:[a-z][a-z0-9+.-]*://|\b(?:https?|mailto|tel|sms|data|javascript):)` + tail + `+|` + address.EmailInText + `|` + address.PhoneInText +
		`|(?:` + host + `)(?::\d+)?(?:[/?#]` + tail + `*)?` +
		`|\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}[A-Z0-9]{0,3}\b` + // an IBAN
		`|\(?\b\d{3}(?:\) ?|[ .-])\d{3}[ .-]\d{4}\b|\b1?[2-9]\d{9}\b` + // a North American number
		`|\b0\d(?: ?\d){8,12}\b`) // a number as dialled within another country
	// None of these endings is a top-level domain, as .zip and .md are.
	fileName  = lazy.Regexp(`^[\pL\pN-]+\.(?i:jpe?g|png|gif|heic|svg|pdf|txt|csv|json|toml|ya?ml|html?|docx?|xlsx?|pptx?|od[tsp]|rtf|tsv|xml|ics|log|js|css)$`)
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
	var found []string
	for text = disguises.Replace(text); len(found) != n; {
		at := links().FindStringIndex(text)
		if at == nil {
			break
		}
		// A search may read to the end of the word, so many links in one word would take quadratic time.
		rest := strings.IndexAny(text[at[1]:], " \t\r\n<>\"")
		if rest < 0 {
			rest = len(text) - at[1]
		}
		if rest > maxUnbroken {
			at[1] += rest
		}
		if link := strings.Trim(strings.TrimRight(text[at[0]:at[1]], ".,;:!?)]}"), "'"); !fileName().MatchString(link) {
			found = append(found, link)
		}
		text = text[at[1]:]
	}
	return found
}

var webLink = lazy.Regexp(`^(https?://)?((?:` + host + `)(?::\d+)?)(/` + tail + `*)?$`)

// sameLink returns how a source may have written a link to the web: people leave out its
// scheme, its www and the slash after its host. A source that says https is none for http.
func sameLink(link string) (texts []string) {
	m := webLink().FindStringSubmatch(link)
	if m == nil || fileName().MatchString(m[2]) {
		return nil
	}
	schemes, paths := []string{"", "http://", "https://"}, []string{m[3]}
	if m[1] == "http://" {
		schemes = schemes[:2]
	}
	if len(m[3]) <= 1 {
		paths = []string{"", "/"}
	}
	hosts := []string{m[2], "www." + m[2]}
	if bare, ok := strings.CutPrefix(m[2], "www."); ok && strings.Contains(bare, ".") {
		hosts[1] = bare
	}
	for _, scheme := range schemes {
		for _, host := range hosts {
			for _, path := range paths {
				texts = append(texts, scheme+host+path)
			}
		}
	}
	return texts
}

// lowerASCII leaves other letters alone, since some of them have a lower case in ASCII.
func lowerASCII(s string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, s)
}

// contacts returns the keys of the addresses and phone numbers that a task holds as whole values.
func contacts(task string) map[string]bool {
	keys := map[string]bool{}
	for _, kind := range []*regexp.Regexp{phones(), addresses()} {
		for _, at := range kind.FindAllStringIndex(task, -1) {
			// What seems to be the end of its domain may be the first word of the next sentence.
			for _, end := range []int{at[1], at[0] + max(strings.LastIndex(task[at[0]:at[1]], "."), 0)} {
				if opens(task[:at[0]]) && closes(task[end:]) {
					keys[Key(strings.TrimLeft(task[at[0]:end], "'"))] = true
				}
			}
		}
	}
	return keys
}

// inTask reports whether the task holds key as a whole value, and with a noun, as the key of that.
func (s Sources) inTask(key, noun string) bool {
	if phones().FindString(key) == key || addresses().FindString(key) == key {
		return s.contacts()[key]
	}
	task := s.Task
	for from := 0; ; from++ {
		i := strings.Index(task[from:], key)
		if i < 0 {
			return false
		}
		from += i
		before, after := task[:from], task[from+len(key):]
		if !opens(before) || !closes(after) {
			continue
		}
		if left, right := marked(before, key, after); noun == "" || names(before, noun) && left+right == "" {
			return true
		}
	}
}

// says reports whether a task has one of the words, in any case. A part of a link or of a file's name is no word.
func says(task string, words []policy.Pattern) bool {
	return slices.ContainsFunc(strings.Fields(strings.ToLower(task)), func(word string) bool {
		return policy.MatchAny(words, strings.TrimFunc(word, unicode.IsPunct))
	})
}

// opens and closes report whether a value can start after, or end before, this
// text. Punctuation counts only where it does not join two parts of one value.
func opens(before string) bool {
	r, size := utf8.DecodeLastRuneInString(before)
	earlier, _ := utf8.DecodeLastRuneInString(before[:len(before)-size])
	if strings.ContainsRune(":=,;#", r) {
		return !unicode.IsDigit(earlier)
	}
	if r == '@' { // A mention, not an address.
		return before == "@" || unicode.IsSpace(earlier)
	}
	return before == "" || unicode.IsSpace(r) || strings.ContainsRune("\"'`([{<“‘«", r)
}

// nextSentence starts with no space after the last. Two letters could be a country's domain, as in shop.co.Uk.
var nextSentence = lazy.Regexp(`^\.(?:[A-Z][a-z]{2,}|I|If|He|We),? [\pL\d]`)

func closes(after string) bool {
	rest := strings.TrimLeft(after, ".,;:!?")
	r, _ := utf8.DecodeRuneInString(rest)
	return rest == "" || nextSentence().MatchString(after[:min(len(after), 32)]) || unicode.IsSpace(r) || strings.ContainsRune("\"'`)]}>”’»", r)
}

// fillers may stand between a noun and its key.
var fillers = strings.Fields("no nr number numbers id ids is and or")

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
			return address.Digits(between) == "" || strings.HasSuffix(word, "s") || strings.Contains(between, "and")
		case word == "with" && i+1 < len(words) && words[i+1] == "id":
		case word != address.Digits(word) && !slices.Contains(fillers, word):
			return false
		}
	}
	return false
}

var keySuffix = lazy.Regexp(`[ _.-]?(ids?|keys?|no|nr|numbers?)$`)

// holds reports whether a field's name says that it holds keys of a noun: order_id does, and order_total does not.
func holds(field, noun string) bool {
	return strings.HasSuffix(stem(field), stem(noun)) || strings.HasSuffix(stem(keySuffix().ReplaceAllString(field, "")), stem(noun))
}
