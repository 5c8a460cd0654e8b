package audit

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var rewriteCountersigned = flag.Bool("rewrite-countersignature-vectors", false, "make new test vectors of countersignatures")

const pageOrigin = "https://countersign.example"

type passkey struct {
	key    *ecdsa.PrivateKey
	public []byte
}

func newPasskey(seed byte) passkey {
	key, _ := ecdsa.ParseRawPrivateKey(elliptic.P256(), bytes.Repeat([]byte{seed}, 32))
	public, _ := x509.MarshalPKIXPublicKey(&key.PublicKey)
	return passkey{key, public}
}

var leadsKey, forgersKey = newPasskey(1), newPasskey(2)

func (k passkey) answer(challenge []byte, flags byte) Assertion {
	site := sha256.Sum256([]byte("countersign.example"))
	a := Assertion{
		AuthenticatorData: append(site[:], flags, 0, 0, 0, 0),
		ClientData:        fmt.Appendf(nil, `{"type":"webauthn.get","challenge":%q,"origin":%q}`, base64.RawURLEncoding.EncodeToString(challenge), pageOrigin),
	}
	clientHash := sha256.Sum256(a.ClientData)
	hash := sha256.Sum256(slices.Concat(a.AuthenticatorData, clientHash[:]))
	a.Signature, _ = k.key.Sign(nil, hash[:], crypto.SHA256)
	return a
}

// forgery is what someone who holds the broker's key, and not lead's passkey, might do to a story. The zero value is honest.
type forgery struct {
	enrolls, signs *passkey        // in place of lead's
	flags          byte            // in place of present and verified
	signed         func(*Terms)    // what lead really signed
	verdict        Verdict         // likewise
	logged         func(r *Record) // changes the approval afterwards
	claimed        func(r *Record) // changes the claim and the outcome
}

// countersignedStory enrolls a key, and has it approve one request.
func countersignedStory(f forgery) (entries []Entry) {
	add := func(r Record, args any) {
		r.Seq, r.Broker, r.Key, r.Policy = int64(len(entries)+1), "0a0b0c0d", KeyID(signer.KeyHash()), 1
		r.Time = noon.Add(time.Duration(r.Seq) * time.Second)
		if len(entries) > 0 {
			r.Prev = hex.EncodeToString(entries[len(entries)-1].Hash[:])
		}
		e, _ := Seal(r, nil, args)
		entries = append(entries, e)
	}
	enrolled, key, lawful := cmp.Or(f.enrolls, &leadsKey), cmp.Or(f.signs, &leadsKey), story()
	add(Record{Type: Passkey, Reason: "enrolled", By: "admin", Verification: KeyName(enrolled.public),
		Detail: map[string]string{"approver": "lead", "key": base64.StdEncoding.EncodeToString(enrolled.public)}}, nil)
	add(lawful[1], map[string]string{"charge": "ch_1"})

	terms := Terms{
		Request: "a", Subject: "support", Purpose: "remediation", Action: "stripe.refund", Amount: 3000, Currency: "USD",
		Fingerprint: "f-a", First: hex.EncodeToString(entries[1].Hash[:]), Shown: "shown", Uses: 1,
	}
	if f.signed != nil {
		f.signed(&terms)
	}
	c := &Countersignature{Key: key.public, Origin: pageOrigin, Nonce: "nonce", First: terms.First, Shown: terms.Shown, Batch: []string{terms.Digest()}}
	c.Assertion = key.answer(Challenge("lead", cmp.Or(f.verdict, Approves), c.Nonce, c.Batch), cmp.Or(f.flags, 0b101))
	vote := lawful[3]
	vote.By, vote.Method, vote.Verification, vote.Uses, vote.Countersignature = "lead", "passkey", KeyName(key.public), 1, c
	if f.logged != nil {
		f.logged(&vote)
	}
	add(vote, nil)
	for _, r := range lawful[4:6] {
		if f.claimed != nil {
			f.claimed(&r)
		}
		add(r, nil)
	}
	return entries
}

// forgeries gives the result of checking each one's log, and its receipt, against lead's public key.
var forgeries = []struct {
	name         string
	forgery      forgery
	log, receipt string
}{
	{"honest", forgery{}, "ok", "ok"},
	{"other-amount", forgery{signed: func(t *Terms) { t.Amount = 30 }}, "bad_countersignature", "bad_countersignature"},
	{"other-arguments", forgery{signed: func(t *Terms) { t.First = strings.Repeat("0", 64) }}, "bad_countersignature", "bad_countersignature"},
	{"other-verdict", forgery{verdict: SignsIn}, "bad_countersignature", "bad_countersignature"},
	{"made-reusable", forgery{logged: func(r *Record) { r.Uses = 9 }}, "bad_countersignature", "bad_countersignature"},
	{"user-not-verified", forgery{flags: 0b1}, "bad_countersignature", "bad_countersignature"},
	{"wrong-signature", forgery{logged: func(r *Record) { r.Countersignature.Signature[20] ^= 1 }}, "bad_countersignature", "bad_countersignature"},
	{"left-out", forgery{logged: func(r *Record) { r.Countersignature = nil }}, "bad_countersignature", "bad_countersignature"},
	{"claimed-for-more", forgery{claimed: func(r *Record) { r.Amount = 900000 }}, "not_as_approved", "not_as_approved"},
	{"claimed-for-another-effect", forgery{claimed: func(r *Record) { r.Fingerprint = "f-z" }}, "not_as_approved", "not_as_approved"},
	{"spent-by-another-request", forgery{claimed: func(r *Record) { r.Request = "b" }}, "approval_spent", "approval_spent"},
	{"claimed-with-no-vote", forgery{claimed: func(r *Record) { r.Request, r.Approval = "b", "b" }}, "approval_spent", "approval_spent"},
	{"key-not-enrolled", forgery{enrolls: &forgersKey}, "unknown_passkey", "ok"},
	{"forgers-own-key", forgery{enrolls: &forgersKey, signs: &forgersKey}, "unknown_passkey", "unknown_passkey"},
	{"passed-off-as-a-code", forgery{logged: func(r *Record) { r.Method, r.Countersignature = "", nil }}, "not_countersigned", "not_countersigned"},
}

var leadsLine = []byte("lead passkey " + base64.StdEncoding.EncodeToString(leadsKey.public) + "\n")

// audit checks a log or a receipt as an auditor who holds the approvers' keys would.
func audit(t *testing.T, data []byte, isLog bool, approversFile []byte) (reason string) {
	approvers, err := ParseApprovers(approversFile)
	if err != nil {
		t.Fatal(err)
	}
	var records []Record
	if isLog {
		_, err = Replay(bytes.NewReader(data), keys, nil, func(r Record) { records = append(records, r) })
	} else {
		var p Proven
		p, err = VerifyReceipt(bytes.NewReader(data), keys)
		records = slices.Concat(p.Approvals, p.Records)
	}
	for _, r := range records {
		if fault := approvers.Check(r); fault != nil && err == nil {
			err = fault
		}
	}
	reason, _ = result(err)
	return reason
}

func forged(f forgery) (log, receipt []byte) {
	e := countersignedStory(f)
	claim, _ := decodeRecord(e[3].Record)
	shown, args := e[1:], e[1].Args
	switch {
	case claim.Approval != "a":
		shown, args = e[3:], nil
	case claim.Request != "a":
		shown, args = e[2:], nil
	}
	r, _ := NewReceipt(claim.Request, shown, args, int64(len(e)), tree(e), signer)
	return logOf(e), encode(r)
}

func TestAnAuditorDetectsAnApprovalThatTheKeyHolderMadeUp(t *testing.T) {
	for _, f := range forgeries {
		log, receipt := forged(f.forgery)
		if ofLog, ofReceipt := audit(t, log, true, leadsLine), audit(t, receipt, false, leadsLine); ofLog != f.log || ofReceipt != f.receipt {
			t.Errorf("%s: the log is %s, and the receipt %s", f.name, ofLog, ofReceipt)
		}
	}
}

func TestPublishedCountersignaturesGiveTheirStatedResults(t *testing.T) {
	if *rewriteCountersigned {
		writeCountersignedVectors(t)
	}
	var cases []vectorCase
	if err := json.Unmarshal(vector(t, "countersignature/index.json"), &cases); err != nil || len(cases) < len(forgeries) {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	for _, c := range cases {
		got := audit(t, vector(t, "countersignature/"+c.File), strings.HasSuffix(c.File, ".jsonl"), vector(t, "countersignature/approvers.txt"))
		if got != c.Result {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func writeCountersignedVectors(t *testing.T) {
	files := map[string][]byte{"approvers.txt": leadsLine}
	var cases []vectorCase
	for _, f := range forgeries {
		files[f.name+".jsonl"], files[f.name+".json"] = forged(f.forgery)
		cases = append(cases, vectorCase{File: f.name + ".jsonl", Result: f.log}, vectorCase{File: f.name + ".json", Result: f.receipt})
	}
	files["index.json"], _ = json.MarshalIndent(cases, "", "  ")
	folder := filepath.Join(vectors, "countersignature")
	for name, data := range files {
		if err := errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(filepath.Join(folder, name), data, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEachKindOfPasskeyIsChecked(t *testing.T) {
	_, edKey, _ := ed25519.GenerateKey(nil)
	rsaKey, _ := rsa.GenerateKey(cryptorand.Reader, 2048)
	challenge := Challenge("lead", Approves, "nonce", nil)
	for _, key := range []crypto.Signer{edKey, rsaKey, leadsKey.key} {
		a := leadsKey.answer(challenge, 0b101)
		clientHash := sha256.Sum256(a.ClientData)
		hash := crypto.SHA256
		if _, ok := key.(ed25519.PrivateKey); ok {
			hash = 0
		}
		a.Signature, _ = crypto.SignMessage(key, cryptorand.Reader, slices.Concat(a.AuthenticatorData, clientHash[:]), hash)
		public, _ := x509.MarshalPKIXPublicKey(key.Public())
		_, good := a.Verify(public, pageOrigin, challenge)
		a.Signature[20] ^= 1
		if _, bad := a.Verify(public, pageOrigin, challenge); good != nil || bad == nil {
			t.Errorf("%T: a good signature gives %v, and a bad one %v", key, good, bad)
		}
	}
}
