//go:build linux

package agents

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"countersign/test/testbed"
)

func basic(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }

func TestSecretIsPutOnlyInItsOwnHeaderForItsOwnOrigin(t *testing.T) {
	t.Parallel()
	s, elsewhere := newSite(t), newSite(t)
	sites := s.grant("own", "/**", `methods = ["GET", "POST"]`) + elsewhere.grant("elsewhere", "/**", "")
	b := startBed(t, s.secret()+sites+toOther(sites))
	confined(b, `echo "$API_KEY"; ! grep -rls `+realKey[:9]+`"`+realKey[9:]+`" /proc/*/environ /etc /run /tmp "$HOME"`).Want(0, placeholder)
	in := enter(t, b, testbed.Agent)

	for header, want := range map[string]string{
		"X-Api-Key: " + placeholder:                   realKey,
		"Authorization: Bearer " + placeholder:        "Bearer " + realKey,
		"Authorization: " + basic("bot:"+placeholder): basic("bot:" + realKey),
		"Authorization: " + basic(placeholder+":"):    basic(realKey + ":"),
	} {
		in.get(s.URL+"/a", header).want(200)
		name, _, _ := strings.Cut(header, ":")
		if got := s.take()[0].Header.Get(name); got != want {
			t.Errorf("for %s the server got %q", header, got)
		}
		in.get(elsewhere.URL+"/a", header).want(403)
	}
	in.do("POST", s.URL+"/a", placeholder).want(200, "POST "+placeholder)
	s.take()

	in.get(s.URL+"/a?key="+placeholder).want(403, "only in a header")
	in.get(s.URL+"/a", "X-Title: "+placeholder).want(403, "only in the header X-Api-Key")
	in.get(s.URL+"/a", "Authorization: Bearer "+placeholder+" more").want(403, "invalid_header")
	in.get(s.URL+"/a", "X-Api-Key: sk-the-agents-own").want(403, "only the broker's key")
	in.get(s.URL+"/a", "X-Api-Key: "+placeholder, "Authorization: Bearer sk-the-agents-own").want(403, "only the broker's key")
	ungranted := enter(t, b, testbed.Agent2)
	ungranted.get(s.URL+"/a", "X-Api-Key: "+placeholder).want(403, "no_grant")
	ungranted.get(s.URL+"/a", "X-Api-Key: sk-the-agents-own").want(403, "only the broker's key")
	s.got(t)
	elsewhere.got(t)

	set := b.Command(testbed.Broker, "broker", "secret", "set", "api")
	set.Stdin = strings.NewReader("sk-rotated-0123456789")
	b.Finish(set).Want(0)
	in.get(s.URL+"/a", "X-Api-Key: "+placeholder).want(200)
	if got := s.take()[0].Header.Get("X-Api-Key"); got != "sk-rotated-0123456789" {
		t.Error("once it was set again, the server got ", got)
	}
}

func TestSecretIsScrubbedFromReplies(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	send, _ := endless(s)
	s.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Echo", realKey)
		w.Header().Set("Set-Cookie", "session=1")
		w.Header().Set("Countersign-Reason", "forged")
		text := fmt.Sprintf("%s %x %s", realKey, realKey, r.Header.Get("Authorization"))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
	})
	s.HandleFunc("/packed/{how}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.PathValue("how"))
		packer := gzip.NewWriter(w)
		_, _ = io.WriteString(packer, "key="+realKey)
		_ = packer.Close()
	})
	b := startBed(t, s.secret()+s.grant("all", "/**", ""))
	in := enter(t, b, testbed.Agent)
	stars, key := strings.Repeat("*", len(realKey)), "X-Api-Key: "+placeholder

	for _, headers := range [][]string{{key}, {"Authorization: " + basic("bot:"+placeholder)}, {key, "Range: bytes=0-11"}, nil} {
		r := in.get(s.URL+"/echo", headers...).want(200, stars+" "+stars+stars)
		all := fmt.Sprint(r.header, r.body)
		for _, leak := range []string{realKey[:12], basic("bot:" + realKey)[16:32], "session", "forged"} {
			if strings.Contains(all, leak) {
				t.Errorf("with %q the agent got %s", headers, all)
			}
		}
	}
	in.get(s.URL+"/packed/gzip", key).want(200, "key="+stars)
	in.get(s.URL+"/packed/br", key).want(502, "cannot be scrubbed")

	events := in.stream(s.URL+"/stream", key)
	for _, piece := range []string{"data: " + realKey[:3], realKey[3:11], realKey[11:] + "\n"} {
		send <- piece
	}
	wantLine(t, events, "data: "+stars)
}

func TestConfinedSubjectCannotSendItsOwnKeyByRequestEither(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	grants := s.grant("all", "/**", "")
	b := newBed(t, testbed.PeopleWithKey("[subject.support]", "confined = true")+s.secret()+grants+toOther(grants))
	b.Start()
	own := []string{"net.connect", "--url", s.URL + "/own", "--header", "x-api-key: sk-the-agents-own"}
	b.Request(own...).Want(4, "only the broker's key")
	b.Request("net.connect", "--url", s.URL+"/brokers", "--secret", "api").Want(0)
	s.got(t, "GET /brokers")
	b.Run(testbed.Agent2, "request", own...).Want(0)
	s.got(t, "GET /own")
}
