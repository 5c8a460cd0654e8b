package audit

import (
	"bytes"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
)

func TestASignedRecordHasOnlyOneReading(t *testing.T) {
	const record = `{"v":1,"seq":1,"prev":"","time":"2030-01-01T00:00:00Z","broker":"b","key":"k","type":"kill","subject":"a"}`
	for _, c := range []struct{ from, to, want string }{
		{`"a"`, `"a"`, "ok"},
		{`"a"`, `"\u0061"`, "ok"},
		{`"a"`, `"a","later":{"field":[1]}`, "ok"},
		{`"type":"kill"`, `"simulated":true,"type":"later","later":1`, "ok"},
		{`"a"`, `"a","subject":"b"`, "malformed"},
		{`"a"`, `"a","type":"resume"`, "malformed"},
		{`"a"`, `"a","simulated":true`, "malformed"},
		{`"a"`, `null`, "malformed"},
		{`"subject"`, `"Subject"`, "malformed"},
		{`"subject"`, `"ſubject"`, "malformed"},
		{`"subject"`, `"\u0073ubject"`, "malformed"},
		{`"v":1,"seq":1`, `"seq":1,"v":1`, "malformed"},
		{`"v":1`, `"v": 1`, "malformed"},
		{`"broker":"b",`, ``, "malformed"},
		{`"a"}`, `"a"}{}`, "malformed"},
		{`"v":1,"seq":1`, `"v":2,"seq":"one"`, "newer_version"},
	} {
		edited := []byte(strings.Replace(record, c.from, c.to, 1))
		_, err := Verify(bytes.NewReader(logOf([]Entry{{Hash: tlog.RecordHash(edited), Record: edited}})), keys, nil)
		if reason, _ := result(err); reason != c.want {
			t.Errorf("%s: want %s, got %v", edited, c.want, err)
		}
	}
}
