// Package address reads email addresses and phone numbers.
package address

import (
	"net/mail"
	"strings"

	"countersign/internal/text/lazy"
)

// EmailInText and PhoneInText are regular expressions that find addresses in prose. They match far more
// than the parsers accept, because an address that they missed would go unchecked.
const (
	EmailInText = `[\pL\pM\pN._%+'-]+@[\pL\pM\pN-]+(?:\.[\pL\pM\pN-]+)*`
	PhoneInText = `\+\d(?:[ ().-]{0,2}\d){6,14}`
)

const maxEmail = 254

// Both patterns are narrower than the standard. They leave out what some servers read as a further
// route (% and !), a file or a command, and hosts given as [address].
var (
	deliverable = lazy.Regexp(`^[A-Za-z0-9_][A-Za-z0-9_.+'=&#~-]{0,63}@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z][A-Za-z0-9-]*$`)
	bare        = lazy.Regexp(`^[\w.+'-]+@[A-Za-z0-9.-]+$`)
)

// ParseMailbox reads one address that the broker can send mail from or to. It keeps the display name and the case.
func ParseMailbox(text string) (*mail.Address, bool) {
	parsed, err := mail.ParseAddress(text)
	if err != nil || !deliverable().MatchString(parsed.Address) {
		return nil, false
	}
	return parsed, true
}

// ParseEmail reads a recipient, with or without a display name, and returns the address in lower case.
func ParseEmail(text string) (string, bool) {
	parsed, ok := ParseMailbox(text)
	// The parser removes quotes from a local part, so look for them in the text.
	if !ok || strings.Contains(text, `"@`) || len(parsed.Address) > maxEmail {
		return "", false
	}
	return strings.ToLower(parsed.Address), true
}

// IsBareEmail reports whether text is an address and nothing more. It is for text that another program
// will parse, so it refuses display names, and characters such as & and # that mean something in a URL.
func IsBareEmail(text string) bool {
	_, err := mail.ParseAddress(text)
	return err == nil && bare().MatchString(text)
}
