package tools

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestEachListIsJudgedByItsOwnBytes(t *testing.T) {
	const pinned = `{"name":"a","description":"adds"}`
	lists := []struct {
		pages []string
		same  bool
	}{
		{[]string{`{"tools":[` + pinned + `]}`}, true},
		{[]string{`{"tools":[` + pinned + `]}`}, true},
		{[]string{`{"tools":[{"name":"a","description":"ads!"}]}`}, false},
		{[]string{`{"tools":[{"description": "adds", "name": "a"}]}`}, true},
		{[]string{`{"tools":[` + pinned + `],"nextCursor":"2"}`, `{"tools":[]}`}, true},
		{[]string{`{"tools":[` + pinned + `],"nextCursor":"2"}`, `{"tools":[{"name":"b"}]}`}, false},
		{[]string{`{"tools":[]}`}, false},
		{[]string{`{"tools":[` + pinned + `]}`}, true},
	}
	var answers strings.Builder
	id := 0
	for _, l := range lists {
		for _, page := range l.pages {
			id++
			fmt.Fprintf(&answers, `{"id":%d,"result":%s}`+"\n", id, page)
		}
	}

	s := newSession(strings.NewReader(answers.String()), io.Discard)
	var first string
	for i, l := range lists {
		tools, err := s.tools()
		if i == 0 {
			first = DigestOf(tools)
		}
		if same := DigestOf(tools) == first; same != l.same || err != nil {
			t.Errorf("list %d gave %s, %v", i, tools, err)
		}
	}
}

func TestOnlyASmallPageIsKept(t *testing.T) {
	for padding, wantKept := range map[string]bool{"": true, strings.Repeat(",0", MaxTools): false, strings.Repeat(" ", maxDefinitions): false} {
		s := newSession(strings.NewReader(`{"id":1,"result":{"tools":[{"name":"a"}`+padding+"]}}\n"), io.Discard)
		tools, err := s.tools()
		if kept := s.lastPage.raw != nil; kept != wantKept || len(tools) != 1 || err != nil {
			t.Errorf("with %d bytes more: kept is %v, and it gave %s, %v", len(padding), kept, tools, err)
		}
	}
}
