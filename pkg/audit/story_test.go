package audit

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"time"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// story is a lawful log: request a gets an approval for two uses, b spends the second, and c is sent twice.
func story() []Record {
	step := func(id string, kind Type, status string, r Record) Record {
		r.Request, r.Type, r.Status, r.Fingerprint = id, kind, status, "f-"+id
		r.Subject, r.Purpose, r.Action, r.Amount, r.Currency = "support", "remediation", "stripe.refund", 3000, "USD"
		return r
	}
	return []Record{
		0:  {Type: Policy, Reason: "adopted", By: "broker"},
		1:  step("a", Hold, "pending", Record{Quorum: 1, Expires: noon.Add(time.Hour)}),
		2:  step("a", Code, "pending", Record{Reason: "sent", By: "oncall", Verification: "VE1", Uses: 2}),
		3:  step("a", Approve, "approved", Record{By: "oncall", Verification: "VE1", Uses: 2, Expires: noon.Add(2 * time.Hour)}),
		4:  step("a", Claim, "running", Record{Reason: "approved", Approval: "a"}),
		5:  step("a", Outcome, "done", Record{Effect: "confirmed", Ref: "re_1"}),
		6:  step("b", Claim, "running", Record{Reason: "approved", Approval: "a"}),
		7:  step("b", Outcome, "done", Record{Effect: "confirmed", Ref: "re_2"}),
		8:  step("c", Claim, "running", Record{Reason: "allowed"}),
		9:  step("c", Outcome, "unknown", Record{}),
		10: {Type: Kill, Subject: "*", By: "admin"},
		11: {Type: Resume, Subject: "*", By: "admin"},
		12: step("c", Resend, "running", Record{}),
		13: step("c", Outcome, "done", Record{Effect: "unconfirmed", Ref: "re_3"}),
		14: step("c", ReadBack, "done", Record{Effect: "confirmed", Ref: "re_3"}),
	}
}

// entriesOf chains records, with openings for the first of each request.
func entriesOf(records []Record) (entries []Entry) {
	prev, seen := "", map[string]bool{"": true}
	for i, r := range records {
		r.Seq, r.Prev, r.Broker, r.Key, r.Simulated, r.Policy = int64(i+1), prev, "0a0b0c0d", KeyID(signer.KeyHash()), true, max(r.Policy, 1)
		if r.Time.IsZero() {
			r.Time = noon.Add(time.Duration(i) * time.Second)
		}
		var rule, args any
		if !seen[r.Request] {
			seen[r.Request], rule, args = true, "refunds", map[string]string{"charge": "ch_1", "to": "é<\"\\"}
		}
		e, _ := Seal(r, rule, args)
		entries, prev = append(entries, e), hex.EncodeToString(e.Hash[:])
	}
	return entries
}

func logOf(entries []Entry) []byte { return bytes.Join(export(entries, signer), nil) }

// receiptOf returns the receipt of the story's request b.
func receiptOf(e []Entry) *Receipt {
	r, _ := NewReceipt("b", []Entry{e[3], e[6], e[7]}, e[6].Args, int64(len(e)), tree(e), signer)
	return r
}

func encode(r *Receipt) []byte {
	data, _ := json.MarshalIndent(r, "", "  ")
	return append(data, '\n')
}
