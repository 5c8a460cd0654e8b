package audit

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

type change func([]Record) []Record

func edit(i int, f func(*Record)) change { return func(s []Record) []Record { f(&s[i]); return s } }

func drop(i int) change { return func(s []Record) []Record { return slices.Delete(s, i, i+1) } }

func insert(i int, r Record) change {
	return func(s []Record) []Record { return slices.Insert(s, i, r) }
}

func repeat(from, at int, f func(*Record)) change {
	return func(s []Record) []Record { r := s[from]; f(&r); return slices.Insert(s, at, r) }
}

func twoVotes(by, verification string) change {
	return func(s []Record) []Record {
		s[1].Quorum = 2
		return repeat(3, 4, func(r *Record) { r.By, r.Verification = by, verification })(s)
	}
}

func same(*Record) {}

// breaches each change the story in one way.
var breaches = []struct {
	name   string
	change change
	reason string
	seq    int64
}{
	{"claimed while running", repeat(8, 9, same), "claimed_twice", 10},
	{"claimed after it ended", repeat(8, 15, same), "claimed_twice", 16},
	{"claimed after a denial", insert(4, Record{Type: Deny, Request: "a"}), "claimed_twice", 6},
	{"resent while running", drop(9), "claimed_twice", 12},
	{"outcome with no claim", drop(4), "unclaimed", 5},
	{"second outcome", repeat(7, 8, same), "unclaimed", 9},
	{"read-back of nothing", edit(14, func(r *Record) { r.Request = "z" }), "unclaimed", 15},
	{"read-back of a failure", edit(13, func(r *Record) { r.Status = "failed" }), "unclaimed", 15},
	{"no approval", drop(3), "no_quorum", 4},
	{"one of two", edit(1, func(r *Record) { r.Quorum = 2 }), "no_quorum", 5},
	{"one person twice", twoVotes("oncall", "VE2"), "no_quorum", 6},
	{"one verification twice", twoVotes("second", "VE1"), "no_quorum", 6},
	{"another fingerprint", edit(4, func(r *Record) { r.Fingerprint = "x" }), "not_as_approved", 5},
	{"another policy", edit(4, func(r *Record) { r.Policy = 2 }), "not_as_approved", 5},
	{"reused for more", edit(6, func(r *Record) { r.Amount++ }), "not_as_approved", 7},
	{"reused by another", edit(6, func(r *Record) { r.Subject = "other" }), "not_as_approved", 7},
	{"claimed late", edit(4, func(r *Record) { r.Time = noon.Add(time.Hour) }), "approval_expired", 5},
	{"reused late", edit(6, func(r *Record) { r.Time = noon.Add(2 * time.Hour) }), "approval_expired", 7},
	{"single use reused", edit(3, func(r *Record) { r.Uses = 1 }), "approval_spent", 7},
	{"third use of two", edit(8, func(r *Record) { r.Approval = "a" }), "approval_spent", 9},
	{"revoked", insert(6, Record{Type: Revoke, Request: "a", Reason: "revoked"}), "approval_spent", 8},
	{"claimed while killed", insert(4, Record{Type: Kill, Subject: "support"}), "while_killed", 6},
	{"resent while killed", drop(11), "while_killed", 12},
	{"another switch cleared", edit(11, func(r *Record) { r.Subject = "support" }), "while_killed", 13},
	{"approved unasked", drop(1), "bad_step", 3},
	{"held again", repeat(1, 6, same), "bad_step", 7},
	{"denied while running", insert(5, Record{Type: Deny, Request: "a"}), "bad_step", 6},
	{"denied once done", insert(6, Record{Type: Deny, Request: "a"}), "bad_step", 7},
}

func checkRules(records []Record) (Summary, error) {
	return Replay(bytes.NewReader(logOf(entriesOf(records))), keys, nil, nil)
}

func TestReplayNamesEachBrokenRuleInALogThatIsDulySigned(t *testing.T) {
	for _, b := range breaches {
		_, err := checkRules(b.change(story()))
		if reason, seq := result(err); reason != b.reason || seq != b.seq {
			t.Errorf("%s: got %v (%s), want %s at %d", b.name, err, reason, b.reason, b.seq)
		}
	}
	for name, lawful := range map[string]change{
		"as told":                edit(0, same),
		"two of two":             twoVotes("second", "VE2"),
		"another's switch":       insert(4, Record{Type: Kill, Subject: "other"}),
		"reused in time":         edit(6, func(r *Record) { r.Time = noon.Add(2*time.Hour - 1) }),
		"a schedule ends":        insert(6, Record{Type: Revoke, Request: "a", Reason: "schedule_canceled"}),
		"text imitating a field": edit(8, func(r *Record) { r.Ref, r.Detail = `\","approval":"x`, map[string]string{"approval": "x"} }),
	} {
		if s, err := checkRules(lawful(story())); err != nil || s.Claims != 3 || s.Approved != 2 {
			t.Errorf("%s: %+v, %v", name, s, err)
		}
	}
}

func TestAForgedBreachIsReportedAsForgery(t *testing.T) {
	foreign, _ := keyPair(origin, 2)
	if _, err := Replay(bytes.NewReader(bytes.Join(export(entriesOf(drop(3)(story())), foreign), nil)), keys, nil, nil); !strings.Contains(fmt.Sprint(err), "none of the given keys") {
		t.Fatal(err)
	}
}

func TestReplayRemembersABoundedNumberOfEndedRequests(t *testing.T) {
	var r recent
	for i := range 2*remembered + 1 {
		if r.forgot {
			t.Fatalf("it forgot after %d", i)
		}
		r.add(digest(i), true)
	}
	oldest, _ := r.get(0)
	if kept, _ := r.get(remembered); !r.forgot || oldest || !kept || len(r.newer)+len(r.older) != remembered+1 {
		t.Fatalf("it holds %d and %d", len(r.newer), len(r.older))
	}
}

func TestReplayKeepsNothingOpenOfFinishedRequestsOrExpiredApprovals(t *testing.T) {
	s, start := newRules(), noon
	for i := range 3000 {
		start = start.Add(3 * time.Hour)
		for _, r := range append(story()[1:6], Record{Type: Hold, Request: "x"}, Record{Type: Deny, Request: "x"}) {
			r.Request, r.Time, r.Expires = fmt.Sprint(r.Request, i), start, start.Add(time.Hour)
			if r.Approval != "" {
				r.Approval = r.Request
			}
			e, _ := Seal(r, nil, nil)
			decoded, _ := decodeRecord(e.Record)
			if fault := s.apply(&decoded, e.Hash); fault != nil {
				t.Fatal(fault)
			}
		}
	}
	if n := len(s.reusable); len(s.held)+len(s.claimed) > 0 || n == 0 || n > 1100 {
		t.Errorf("it keeps %d held, %d claimed and %d reusable", len(s.held), len(s.claimed), n)
	}
}

func TestEveryFlippedByteOfAReceiptFailsOrChangesNothing(t *testing.T) {
	signed := vector(t, "receipt.json")
	want, _ := VerifyReceipt(bytes.NewReader(signed), keys)
	for i := range signed {
		edited := slices.Clone(signed)
		edited[i] ^= 1
		if got, err := VerifyReceipt(bytes.NewReader(edited), keys); err == nil && fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("byte %d: %+v", i, got)
		}
	}
}

func TestReceiptHoldsNothingThatAnotherReaderCouldTakeForSigned(t *testing.T) {
	signed := string(vector(t, "receipt.json"))
	for _, c := range []struct{ from, to, want string }{
		{`"args":`, `"\u0061rgs" :`, "ok"},
		{`"args":`, `"args": "forged", "args":`, "malformed"},
		{`"args":`, `"args": "forged", "ARGS":`, "malformed"},
		{`"record":`, `"record": "forged", "Record":`, "malformed"},
		{`"args":`, `"status": "done", "args":`, "malformed"},
		{"\n}", "\n}{}", "malformed"},
	} {
		_, err := VerifyReceipt(strings.NewReader(strings.Replace(signed, c.from, c.to, 1)), keys)
		if reason, _ := result(err); reason != c.want || !strings.Contains(signed, c.from) {
			t.Errorf("%s: %v", c.to, err)
		}
	}
}
