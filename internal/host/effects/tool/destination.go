package tool

import (
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"countersign/internal/text/address"
)

var (
	bareName    = regexp.MustCompile(`^[#+]?[\w.-]+$`)
	channelName = regexp.MustCompile(`^#?[A-Za-z][\w.-]*$`)
	hostPort    = regexp.MustCompile(`^[A-Za-z0-9.-]+(:\d+)?$`)
)

// destination returns the form of one destination that [[egress]] is matched against: for a URL, its
// origin. The tool reads the text in its own way, so whatever could be read as two places is refused.
func destination(text string) (string, bool) {
	if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII-1 || r == '\\' }) {
		return "", false
	}
	switch {
	case strings.Contains(text, "://"):
		u, err := url.Parse(text)
		if err != nil || u.User != nil || !hostPort.MatchString(u.Host) || strings.Count(text, "://") > 1 {
			return "", false
		}
		usual := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
		return u.Scheme + "://" + strings.ToLower(strings.TrimSuffix(u.Host, usual)), true
	case strings.Contains(text, "@"):
		return strings.ToLower(text), address.IsBareEmail(text)
	}
	host, _, _ := strings.Cut(text, "/")
	return strings.ToLower(host), bareName.MatchString(host) && !strings.ContainsAny(text, ",;")
}
