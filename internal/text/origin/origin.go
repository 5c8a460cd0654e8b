// Package origin gives a URL one canonical form, and says which origins a pattern
// really names. It refuses what servers are known to read in different ways.
// It does no I/O, and its errors never quote the URL.
package origin

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"countersign/internal/text/lazy"
)

// URL is a normalised http or https URL. Its path and query are escaped.
type URL struct {
	Scheme, Host string
	Port         uint16
	Path, Query  string
}

var (
	defaultPort = map[string]uint16{"http": 80, "https": 443}
	hostName    = lazy.Regexp(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}$`)
	// A server may decode twice, or drop what follows a semicolon or a dot.
	ambiguousPath = lazy.Regexp(`(?i)\\|//|%(2e|2f|5c|25)|/\.[. ]*[; ]|/\.{3,}(/|$)|/;`)
	rawByte       = lazy.Regexp(`[^!-~]`)
)

// Parse normalises a URL, and drops its fragment.
func Parse(text string) (URL, error) {
	raw, err := url.Parse(text)
	switch {
	case err != nil || defaultPort[raw.Scheme] == 0 || raw.Host == "":
		return URL{}, errors.New("it must be a whole URL, such as https://api.example.com/v1")
	case raw.User != nil:
		return URL{}, errors.New("it must have no name or password before the host")
	}
	u := URL{Scheme: raw.Scheme, Port: defaultPort[raw.Scheme]}
	u.Host, err = host(raw)
	if err != nil {
		return URL{}, err
	}
	if raw.Port() != "" {
		port, err := strconv.ParseUint(raw.Port(), 10, 16)
		if err != nil || port == 0 {
			return URL{}, errors.New("its port must be from 1 to 65535")
		}
		u.Port = uint16(port)
	}
	u.Path, err = cleanPath(raw)
	if err != nil {
		return URL{}, err
	}
	u.Query = rawByte().ReplaceAllStringFunc(raw.RawQuery, url.PathEscape)
	return u, nil
}

// Slash is how a normalised path spells a slash that is part of a segment, as in the name of npm's scoped packages.
const Slash = "%2F"

// cleanPath resolves dot segments, and gives escapes one spelling.
func cleanPath(raw *url.URL) (string, error) {
	errAmbiguous := errors.New("its path has a doubled slash, a backslash, a control character or a disguised dot segment")
	if ambiguousPath().MatchString(raw.Path) || strings.ContainsFunc(raw.Path, unicode.IsControl) {
		return "", errAmbiguous
	}
	const inner = "\x00" // stands for an encoded slash while the path is cleaned
	text, err := url.PathUnescape(strings.NewReplacer("%2F", inner, "%2f", inner).Replace(cmp.Or(raw.RawPath, raw.EscapedPath())))
	if err != nil {
		return "", errAmbiguous
	}
	// Servers that decode the slash, and servers that do not, would resolve the dots to different places.
	// guard "network: an encoded slash hides no dot segment"
	if strings.Contains(text, inner) && slices.ContainsFunc(strings.Split(raw.Path, "/"), isDots) {
		return "", errAmbiguous
	}
	clean := path.Clean("/" + text)
	if last := text[strings.LastIndex(text, "/")+1:]; clean != "/" && (last == "" || isDots(last)) {
		clean += "/"
	}
	return strings.ReplaceAll((&url.URL{Path: clean}).EscapedPath(), "%00", Slash), nil
}

func isDots(segment string) bool { return segment == "." || segment == ".." }

// host takes an address only in its standard form: a resolver may read 0x7f.1 or 2130706433 as one too.
func host(raw *url.URL) (string, error) {
	if strings.ContainsFunc(raw.Host, func(r rune) bool { return r > unicode.MaxASCII }) {
		return "", errors.New("its host must be ASCII; write an international name in its xn-- form")
	}
	name := strings.TrimSuffix(strings.ToLower(raw.Hostname()), ".")
	bracketed := strings.HasPrefix(raw.Host, "[")
	if addr, err := netip.ParseAddr(name); err == nil && addr.Zone() == "" && !addr.Is4In6() && addr.Is6() == bracketed {
		return addr.String(), nil
	}
	if bracketed || len(name) > 253 || !hostName().MatchString(name) {
		return "", errors.New("its host must be a name, or a plain address such as 192.0.2.1 or [2001:db8::1]")
	}
	return name, nil
}

// Origin returns the scheme, the host and, unless it is the default, the port.
func (u URL) Origin() string {
	authority := net.JoinHostPort(u.Host, fmt.Sprint(u.Port))
	return u.Scheme + "://" + strings.TrimSuffix(authority, fmt.Sprintf(":%d", defaultPort[u.Scheme]))
}

// Resource returns the origin and the path, which is what grants match.
func (u URL) Resource() string { return u.Origin() + u.Path }

func (u URL) String() string {
	if u.Query == "" {
		return u.Resource()
	}
	return u.Resource() + "?" + u.Query
}

// Loopback reports whether the host is localhost or a loopback address.
func (u URL) Loopback() bool {
	addr, _ := netip.ParseAddr(u.Host)
	return u.Host == "localhost" || addr.IsLoopback()
}

var safeWildcards = lazy.Regexp(`^(\*\*$|https?://(\*\*$|(\*|(\*\.)?[^*/:\[\]]+|\[[^*/]+\])(:\d+|:\*)?(/|$)))`)

// SafeWildcards reports whether each star in a pattern's origin stands for a whole part: any host, the
// labels before a dot, or the port. https://api.example.com** would also match api.example.com.evil.example.
func SafeWildcards(pattern string) bool { return safeWildcards().MatchString(pattern) }

// HostIsLiteralIn reports whether a pattern has this URL's host with no star in it.
func (u URL) HostIsLiteralIn(pattern string) bool {
	u.Port = defaultPort[u.Scheme]
	return strings.HasPrefix(pattern, u.Origin()+"/") || strings.HasPrefix(pattern, u.Origin()+":")
}

// Range reads an address, or a range such as 10.0.0.0/8.
func Range(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	return netip.ParsePrefix(text)
}

// Simulator parses a base_url, or returns nil unless that is a bare loopback address. It takes no name, not even
// localhost, since a name can be made to resolve elsewhere.
func Simulator(base string) *url.URL {
	u, err := url.Parse(base)
	if err != nil || defaultPort[u.Scheme] == 0 || strings.TrimSuffix(base, "/") != u.Scheme+"://"+u.Host {
		return nil
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err != nil || !addr.IsLoopback() {
		return nil
	}
	return u
}
