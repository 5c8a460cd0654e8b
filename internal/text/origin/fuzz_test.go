package origin

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzURL(f *testing.F) {
	for _, text := range []string{"https://Docs.Example:443/a/%2e%2E/b%2f?q=1#x", "http://[::1]:80", "http://0x7f.1/", "https://a@b/", "https://a.example/@s%2Fc;d"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(u.String()); err == nil && again != u {
			t.Fatalf("%v reads back as %v", u, again)
		}
		sent, err := url.Parse(u.String())
		if err != nil || sent.User != nil || sent.Fragment != "" || sent.Hostname() != strings.Trim(u.Host, "[]") || sent.EscapedPath() != u.Path {
			t.Fatalf("%v would be sent as %v: %v", u, sent, err)
		}
	})
}
