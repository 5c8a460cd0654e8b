package audit

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
)

func mustBeFault(t *testing.T, err error) {
	if f, ok := errors.AsType[*Fault](err); err != nil && (!ok || f.Reason == "" || f.Error() == "") {
		t.Fatalf("not a fault: %v", err)
	}
}

// FuzzLog requires that nothing but the signed log verifies. It then signs the input's
// records, as someone with the key could, so that the replay meets arbitrary fields too.
func FuzzLog(f *testing.F) {
	log := vector(f, "log.jsonl")
	f.Add(log)
	f.Add(vector(f, "log-witnessed.jsonl"))
	f.Add(log[:bytes.IndexByte(log, '\n')+1])
	f.Add(vector(f, "first-8.checkpoint"))
	f.Add([]byte(`,"type":"hold","request":"a","quorum":1,"expires":"2031-01-01T00:00:00Z"}
,"type":"approve","request":"a","by":"x","verification":"v","uses":2,"expires":"2031-01-01T00:00:00Z"}
,"type":"claim","request":"a","approval":"a"}
,"type":"claim","request":"b","approval":"a"}
,"type":"outcome","request":"b","status":"unknown"}
,"type":"resend","request":"b"}
,"type":"kill","subject":"*"}`))
	tail := regexp.MustCompile(`,"type":"[^}\n]*}`)
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Replay(bytes.NewReader(data), keys, nil, func(Record) {}, Claim)
		mustBeFault(t, err)
		plain := bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		// Only the checkpoint's signature lines may differ, since anyone may add one.
		signedPart := log[:bytes.LastIndex(log, []byte("— "))]
		if err == nil && s.N > 8 && (!bytes.HasPrefix(plain, signedPart) || bytes.ContainsRune(bytes.TrimSpace(plain[len(signedPart):]), '\n')) {
			t.Fatal("another log verified")
		}
		if c, err := ReadCheckpoint(bytes.NewReader(data), keys); err == nil && c.Origin != origin {
			t.Fatalf("a foreign checkpoint verified: %+v", c)
		}

		var entries []Entry
		prev := ""
		for i, fields := range tail.FindAll(data, 32) {
			record := fmt.Appendf(nil, `{"v":1,"seq":%d,"prev":"%s","time":"2030-01-01T00:00:00Z","broker":"","key":""%s`, i+1, prev, fields)
			entries = append(entries, Entry{Hash: tlog.RecordHash(record), Record: record})
			prev = hex.EncodeToString(entries[i].Hash[:])
		}
		s, err = Replay(bytes.NewReader(logOf(entries)), keys, nil, nil)
		mustBeFault(t, err)
		if s.Approved > s.Claims || s.Claims > s.N {
			t.Fatalf("impossible counts: %+v", s)
		}
	})
}

// FuzzReceipt requires that whatever verifies proves exactly what the broker signed.
func FuzzReceipt(f *testing.F) {
	signed := vector(f, "receipt.json")
	want, err := VerifyReceipt(bytes.NewReader(signed), keys)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(signed)
	f.Add([]byte(`{"receipt":1,"records":[{"record":"","proof":[]}],"args":"","checkpoint":"","statement":""}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := VerifyReceipt(bytes.NewReader(data), keys)
		mustBeFault(t, err)
		if got.Args == nil {
			got.Args = want.Args
		}
		if err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("another receipt verified: %+v", got)
		}
	})
}
