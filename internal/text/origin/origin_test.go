package origin

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestURLHasOneSpellingOrIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"HTTPS://API.Example.COM.:443":             "https://api.example.com/",
		"http://a.example:080/x/./y/../z/?q=é b#f": "http://a.example/x/z/?q=%C3%A9%20b",
		"http://a.example:443/%61dmin%3Ax":         "http://a.example:443/admin:x",
		"https://a.example/v1/%2e%2E/admin":        "https://a.example/admin",
		"https://a.example/../../x/..":             "https://a.example/",
		"https://a.example/.well-known/a%3Fb c":    "https://a.example/.well-known/a%3Fb%20c",
		"https://[2001:DB8:0::1]:443/":             "https://[2001:db8::1]/",
		"https://a.example/@shop%2fcart":           "https://a.example/@shop%2Fcart",
		"http://127.0.0.1:8080":                    "http://127.0.0.1:8080/",
	} {
		if u, err := Parse(text); err != nil || u.String() != want {
			t.Errorf("%s: got %s, %v", text, u, err)
		}
	}
	for text := range strings.FieldsSeq(`a.example //a.example ftp://a.example file:///x https:a.example https:///x https://:443
		https://a.example@b.example https://u:p@a.example https://a.example\@b.example https://a.example:0 https://a.example:65536
		http://2130706433 http://0x7f.1 http://0x7f000001 http://127.1 http://0177.0.0.1 http://127.0.0.0x1 http://[::ffff:127.0.0.1] http://[fe80::1%25eth0]
		http://::1 http://[127.0.0.1] https://ＡＰＩ.example https://` + "\u212a" + `.example https://a..example https://*.example
		https://a.example/v1/..%2fadmin https://a.example/v1%2F..%2Fx https://a.example/v1%2F.%2Fx https://a.example/v1%2F%2Fx https://a.example/v1%2F%2e%2e https://a.example/v1/..%5cadmin https://a.example/v1\..\x https://a.example//admin
		https://a.example/v1/%252e%252e/x https://a.example/v1/..;/x https://a.example/v1/..%20/x https://a.example/x%00 https://a.example/x%0d%0a https://a.example/%zz`) {
		if u, err := Parse(text); err == nil {
			t.Errorf("%s: got %s", text, u)
		}
	}
}

// What is decided is what is sent, so reading it again must change nothing.
func TestNormalisingTwiceChangesNothing(t *testing.T) {
	part := rapid.SampledFrom([]string{"/", "/", ".", "..", "a", "%2e", "%2F", "%25", "%", ";", "?", "#", " ", "é", "%ff", "2e", "%3F"})
	rapid.Check(t, func(t *rapid.T) {
		u, err := Parse("https://a.example/" + strings.Join(rapid.SliceOfN(part, 0, 8).Draw(t, "parts"), ""))
		if again, _ := Parse(u.String()); err == nil && (again != u || strings.Contains(u.Path+"/", "/../")) {
			t.Fatalf("%s became %s", u, again)
		}
	})
}
