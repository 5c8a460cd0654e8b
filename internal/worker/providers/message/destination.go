package message

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"countersign/internal/request/reasons"
	"countersign/internal/text/address"
	"countersign/internal/worker/effect"
)

// parseDestinations returns the distinct recipients, each in canonical form and
// in the order given. Even with an error it returns its best idea of their kind.
func parseDestinations(values []string) (kind string, to []string, err error) {
	seen, position := map[string]bool{}, 0
	for _, value := range values {
		for _, item := range split(value) {
			position++
			itemKind, parse := kindSMS, parsePhone
			if strings.Contains(item, "@") {
				itemKind, parse = kindEmail, parseEmail
			}
			kind = cmp.Or(kind, itemKind)
			destination, err := parse(item)
			if err != nil {
				return kind, nil, effect.Refuse(reasons.InvalidDestination, "recipient %d %s", position, err)
			}
			if itemKind != kind {
				return kind, nil, effect.Refuse(reasons.InvalidDestination, "--to mixes phones and email addresses; make a request for each kind")
			}
			if !seen[destination] {
				seen[destination] = true
				to = append(to, destination)
			}
		}
	}
	if len(to) == 0 {
		return kind, nil, effect.Refuse(reasons.InvalidDestination, "--to names nobody; give an email address or a phone number")
	}
	return kind, to, nil
}

// split cuts a list at each comma or semicolon outside quotes, and drops empty items.
func split(list string) []string {
	var items []string
	start, quoted := 0, false
	cut := func(end int) {
		if item := strings.TrimSpace(list[start:end]); item != "" {
			items = append(items, item)
		}
		start = end + 1
	}
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ',' || c == ';'):
			cut(i)
		}
	}
	cut(len(list))
	return items
}

// parseEmail takes one item of a split list. A group ends in a semicolon outside
// quotes, so no item is a whole group.
func parseEmail(item string) (string, error) {
	email, ok := address.ParseEmail(item)
	if !ok {
		return "", errors.New("is not a plain email address; write it as name@example.com, in ASCII, with no quotes, group or route")
	}
	return email, nil
}

func parsePhone(item string) (string, error) {
	phone, ok := address.ParsePhone(item)
	if !ok {
		return "", errors.New("is neither an email address nor a phone number with its + and country code, such as +15555550123")
	}
	return phone, nil
}

// mailbox is equal for the spellings of an address that mail servers commonly take for one: any letter case, dots and a +tag.
func mailbox(email string) string {
	local, domain, _ := strings.Cut(strings.ToLower(email), "@")
	local, _, _ = strings.Cut(local, "+")
	return strings.ReplaceAll(local, ".", "") + "@" + domain
}

// reachesAny reports whether a message to destination could appear on one of the phones.
func reachesAny(destination string, phones []string) bool {
	return slices.ContainsFunc(phones, func(phone string) bool { return reaches(destination, phone) })
}

// reaches reports whether a message to destination could appear on a phone.
//
// One phone has many spellings: carriers forgive a trunk digit after the country
// code, and mail-to-SMS gateways take the number with or without that code. Most
// hold the digits that follow the longest possible code, and address.PhonesAlike knows the others.
func reaches(destination, phone string) bool {
	if !address.IsPhone(phone) {
		return false
	}
	tail := phone[len("+999"):]
	local, _, isEmail := strings.Cut(destination, "@")
	// guard "message: no spelling reaches an approver"
	if address.PhonesAlike(local, phone) {
		return true
	}
	if isEmail {
		// The policy's own spelling may have a trunk 0, which a gateway's lacks.
		return strings.Contains(address.Digits(local), strings.TrimPrefix(tail, "0"))
	}
	return strings.HasPrefix(destination, phone[:len("+9")]) && strings.HasSuffix(destination, tail)
}
