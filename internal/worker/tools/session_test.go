package tools

import (
	"strings"
	"testing"
)

func TestSessionSpeaksBothRevisionsAndOffersNothing(t *testing.T) {
	for greeting, stateless := range map[string]bool{`"result":{}`: false, `"error":{"code":-32601}`: true} {
		var sent strings.Builder
		s := newSession(strings.NewReader(`a banner
{"id":1,`+greeting+`}
{"id":"x","method":"sampling/createMessage"}
{"id":9,"result":{"tools":[{"name":"stray"}]}}
{"id":2,"result":{"tools":[{"name":"a","extra":9007199254740993}],"nextCursor":"more"}}
{"id":3,"result":{"tools":[{"name":"b"}]}}
{"id":4,"result":{"tools":[{"name":"a"},{"name":"a"}]}}
`), &sent)
		if err := s.open(); err != nil {
			t.Fatal(err)
		}
		tools, err := s.tools()
		if err != nil || len(tools) != 2 || string(tools["a"]) != `{"extra":9007199254740993,"name":"a"}` {
			t.Errorf("got %s, %v", tools, err)
		}
		if strings.Contains(sent.String(), "2026-07-28") != stateless || !strings.Contains(sent.String(), "offers no methods") {
			t.Errorf("sent %s", &sent)
		}
		if _, err := s.tools(); err == nil {
			t.Error("two tools share a name")
		}
	}
}
