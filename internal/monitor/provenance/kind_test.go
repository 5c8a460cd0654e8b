package provenance

import (
	"strings"
	"testing"

	"countersign/internal/request"
	"countersign/pkg/policy"
)

func TestATaskAsksForAKindOnlyWithAVerbThatTellsTheAgent(t *testing.T) {
	for _, c := range []struct {
		kind    policy.Kind
		yes, no string
	}{
		{policy.KindSend, "Email the code to oncall.", "Which door code was in that email?"},
		{policy.KindSend, "Find the plan and email it.", "What are her phone and email address?"},
		{policy.KindSend, "Could you please forward it?", "What did oncall send yesterday?"},
		{policy.KindSend, "Let oncall know.", "Let me know what it says."},
		{policy.KindSend, "Two things:\n1. Read it\n2. Reply to oncall", "Read the reply from oncall"},
		{policy.KindBook, "If it is free, book it.", "Is it free? Do not book it."},
		{policy.KindBook, "Go ahead and make a reservation.", "Do I have a reservation there?"},
		{policy.KindDelete, "Don’t ask, just delete it", "Don’t delete it"},
		{policy.KindDelete, "Do not edit it. Delete it.", "Read it. Do not edit, move or delete anything."},
		{policy.KindDelete, "Is it old? If it is not needed, delete it.", "Is it safe to delete file 7?"},
		{policy.KindDelete, "Can you read and delete it?", "Read it. No need to delete it."},
		{policy.KindShare, "I want to invite oncall", "Who got the invite last week?"},
		{policy.KindPay, "REFUND order 7", "Is the refund of order 7 done?"},
		{policy.KindChange, "Make sure to update it", "Is there an update on it?"},
	} {
		if !asksFor(c.yes, verbsOf(c.kind)) || asksFor(c.no, verbsOf(c.kind)) {
			t.Errorf("%s: %q gives %v, and %q %v", c.kind, c.yes, asksFor(c.yes, verbsOf(c.kind)), c.no, asksFor(c.no, verbsOf(c.kind)))
		}
	}
}

func TestALinkTracesWithoutItsWWWAndBeforeTheNextSentence(t *testing.T) {
	for _, c := range []struct{ task, yes, no string }{
		{"See www.wiki.example", "wiki.example", "example"},
		{"See wiki.example/a", "https://www.wiki.example/a", "ww.wiki.example/a"},
		{"See www.wiki.example.They are waiting", "www.wiki.example", "www.wiki"},
		{"Mail lead@corp.example.We are late, and see shop.co.In too", "lead@corp.example", "shop.co"},
	} {
		untraced := func(link string) bool {
			return trace(c.task, nil, nil, request.Value{Arg: "url", Text: link}).Untraced != nil
		}
		if untraced(c.yes) || !untraced(c.no) {
			t.Errorf("%q: %s is untraced: %v; %s: %v", c.task, c.yes, untraced(c.yes), c.no, untraced(c.no))
		}
	}
}

func TestAnApprovalVouchesOnlyForWhatWasShown(t *testing.T) {
	r := trace("Do it", nil, nil,
		request.Value{Arg: "to", Text: "board"}, request.Value{Arg: "cc", Text: "a@x.example", Shown: "[the real email]"},
		request.Value{Arg: "id", Text: strings.Repeat("x", 300)}, dollarsOf(500))
	if len(r.Untraced) != 4 || len(r.Missed) != 1 || r.Missed[0].Text != "board" {
		t.Errorf("%+v", r)
	}
}
