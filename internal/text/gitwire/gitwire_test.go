package gitwire

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func packets(lines ...string) (text string) {
	for _, line := range lines {
		line = strings.NewReplacer("ONE", strings.Repeat("1", 40), "NONE", strings.Repeat("0", 40), "LONG", strings.Repeat("2", 64)).Replace(line)
		text += fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	return text + "0000"
}

func TestPushIsReadAsFarAsItsPack(t *testing.T) {
	body := strings.NewReader(packets("shallow ONE\n", "NONE ONE refs/heads/é\x00 push-options", "ONE NONE refs/tags/v1\n") + packets("ci.skip") + "PACK")
	p, err := ReadPush(body)
	rest, _ := io.ReadAll(body)
	if got := strings.Join(p.Names(), ","); got != "refs/heads/é,:refs/tags/v1,-o ci.skip" || string(rest) != "PACK" || err != nil {
		t.Errorf("%s, then %q, %v", got, rest, err)
	}
}

func TestPushThatAServerCouldReadOtherwiseIsRefused(t *testing.T) {
	for _, body := range []string{
		"", "00", "0001", "0004", "zzzz", "00ffshort", packets("push-cert\x00 report-status"), packets("ONE LONG refs/heads/a"), packets("ONE ONE HEAD"),
		packets("ONE ONE refs/heads/a/../main"), packets("ONE ONE refs/heads/a refs/heads/main"), packets("ONE ONE refs/heads/a\nONE ONE refs/heads/main"),
		packets("ONE ONE refs/heads/\xff"), packets("ONE ONE refs/heads/a", "ONE ONE refs/heads/b\x00push-options"),
		strings.Repeat(strings.TrimSuffix(packets("ONE ONE refs/heads/a"), "0000"), 2000) + "0000",
	} {
		if p, err := ReadPush(strings.NewReader(body)); err == nil {
			t.Errorf("%.200q is read as %v", body, p.Names())
		}
	}
}
