package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// maxReceipt is the size of the largest receipt, however it is indented.
const maxReceipt = 16 << 20

// Receipt proves what became of one request, without the rest of the log. All
// that is hashed or signed is inside strings, so the JSON may be reformatted.
type Receipt struct {
	Version    int        `json:"receipt"`
	Records    []Included `json:"records"`
	Args       string     `json:"args,omitempty"` // the opening; its holder may remove it
	Checkpoint string     `json:"checkpoint"`
	Statement  string     `json:"statement"` // a signed note that lists the records, so that none can be dropped
}

// Included is a record's exact bytes, and its RFC 6962 audit path to the checkpoint.
type Included struct {
	Record string   `json:"record"`
	Proof  []string `json:"proof"`
}

// NewReceipt signs a receipt for a request. The entries must be in the order of
// the log. It copies no opening from them: args, which may be nil, is the only one.
func NewReceipt(request string, entries []Entry, args []byte, size int64, hashes tlog.HashReader, signer note.Signer) (*Receipt, error) {
	root, err := tlog.TreeHash(size, hashes)
	if err != nil {
		return nil, err
	}
	c, r := Checkpoint{signer.Name(), tlog.Tree{N: size, Hash: root}}, &Receipt{Version: Version, Args: string(args)}
	var seqs []string
	for _, e := range entries {
		record, _ := decodeRecord(e.Record) // If it is damaged, its proof fails below.
		proof, err := tlog.ProveRecord(size, record.Seq-1, hashes)
		if err != nil {
			return nil, err
		}
		if tlog.CheckRecord(proof, size, root, record.Seq-1, tlog.RecordHash(e.Record)) != nil {
			return nil, fmt.Errorf("record %d is damaged", record.Seq)
		}
		included := Included{string(e.Record), []string{}}
		for _, hash := range proof {
			included.Proof = append(included.Proof, hash.String())
		}
		r.Records, seqs = append(r.Records, included), append(seqs, strconv.FormatInt(record.Seq, 10))
	}
	checkpoint, badCheckpoint := c.Sign(signer)
	statement, badStatement := note.Sign(&note.Note{Text: statementText(c, request, seqs)}, signer)
	r.Checkpoint, r.Statement = string(checkpoint), string(statement)
	return r, errors.Join(badCheckpoint, badStatement)
}

// statementText returns the text that a receipt signs. Its second line starts with a word where
// a checkpoint's is a number, so that a signature on one is never valid for the other.
func statementText(c Checkpoint, request string, seqs []string) string {
	return fmt.Sprintf("%s\nreceipt %d\n%s\n%d\n%s\n%s\n", c.Origin, Version, request, c.N, c.Hash, strings.Join(seqs, " "))
}

// Proven is the content of a receipt that verified.
type Proven struct {
	Checkpoint
	Records   []Record        // all of the request's, in order; at least one
	Approvals []Record        // its own approve records, or those of the reusable approval that it spent
	Args      json.RawMessage // nil if there are none, or they are erased or withheld
}

// VerifyReceipt checks a receipt against the broker's keys. One that does not verify gives a *Fault.
func VerifyReceipt(in io.Reader, keys note.Verifiers) (Proven, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxReceipt+1))
	if err != nil {
		return Proven{}, err
	}
	r, fault := parseReceipt(data)
	if fault != nil {
		return Proven{}, fault
	}
	p, fault := r.verify(keys)
	if fault != nil {
		return Proven{}, fault
	}
	return p, nil
}

func parseReceipt(data []byte) (r Receipt, _ *Fault) {
	if len(data) > maxReceipt {
		return r, &Fault{Reason: "too_long", Message: "the file is over 16 MiB, which no receipt is; check an export with 'countersign-verify log'"}
	}
	err := json.Unmarshal(data, &r)
	switch {
	case r.Version > Version:
		return r, &Fault{Reason: "newer_version", Message: fmt.Sprintf(
			"it claims format version %d, and this program reads version %d; check it with a newer countersign-verify", r.Version, Version)}
	// guard "verifier: a receipt holds nothing unsigned"
	case err != nil || r.Version != Version || !r.isAllOf(data):
		return r, &Fault{Reason: "malformed", Message: "the file is not one receipt as 'countersign-request receipt' prints it, with no field added or repeated"}
	}
	return r, nil
}

// isAllOf reports whether data holds r and nothing more. Decoding passes over a field that is
// unknown, or repeated in any letter case, which another reader could take for the signed one.
func (r Receipt) isAllOf(data []byte) bool {
	own, _ := json.Marshal(r) // It holds only strings and a number.
	return maps.Equal(tokens(data), tokens(own))
}

// tokens counts the keys, values and brackets of valid JSON.
func tokens(data []byte) map[json.Token]int {
	counts, decoder := map[json.Token]int{}, json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		counts[token]++
	}
	return counts
}

func (r Receipt) verify(keys note.Verifiers) (p Proven, fault *Fault) {
	p.Checkpoint, fault = openCheckpoint(r.Checkpoint, keys)
	if fault != nil {
		return p, fault
	}
	statement, fault := openNote("statement", r.Statement, 6, keys)
	if fault != nil {
		return p, fault
	}
	// Witnesses sign checkpoints only, so a second signature here is text that nobody vouches for.
	// guard "receipts: a statement has one signature"
	if strings.Count(r.Statement, "\n") != len(statement)+2 {
		return p, badNote("statement")
	}
	request, seqs := statement[2], strings.Split(statement[5], " ")
	if strings.Join(statement, "\n")+"\n" != statementText(p.Checkpoint, request, seqs) {
		return p, &Fault{Reason: "bad_statement", Message: "the statement was made for another checkpoint"}
	}
	if len(seqs) != len(r.Records) {
		return p, &Fault{Reason: "wrong_records", Message: fmt.Sprintf(
			"it holds %d records, and the broker signed for %d: some were removed or added", len(r.Records), len(seqs))}
	}
	var first *tlog.Hash // of the request's first record
	for i, included := range r.Records {
		seq, _ := strconv.ParseInt(seqs[i], 10, 64) // A bad number gives 0, for which every proof fails.
		var record Record
		// guard "verifier: a receipt's records are in the log"
		if !included.provenAt(seq, p.Tree) {
			return p, &Fault{Seq: seq, Reason: "not_included", Message: "its proof does not lead to the checkpoint: the record or the proof was edited or moved"}
		}
		err := json.Unmarshal([]byte(included.Record), &record)
		if err != nil || record.Version != Version || record.Seq != seq {
			return p, &Fault{Seq: seq, Reason: "malformed", Message: fmt.Sprintf("its fields are not those of format version %d", Version)}
		}
		if record.Request == request && first == nil {
			first = new(tlog.RecordHash([]byte(included.Record)))
		}
		if fault := checkInReceipt(&record, record.Request == request, first); fault != nil {
			return p, fault
		}
		if record.Request == request {
			p.Records = append(p.Records, record)
		}
		if record.Request != request || record.Type == Approve {
			p.Approvals = append(p.Approvals, record)
		}
	}
	if len(p.Records) == 0 || slices.ContainsFunc(p.Approvals, func(a Record) bool { return a.Type != Approve || a.Request != request && !p.spends(a.Request) }) {
		return p, &Fault{Reason: "wrong_records", Message: "its records are not those of the request that the statement names"}
	}
	// guard "receipts: its records keep the log's rules"
	if fault := p.checkRules(); fault != nil {
		return p, fault
	}
	if r.Args != "" {
		var opening struct{ Value json.RawMessage }
		err := json.Unmarshal([]byte(r.Args), &opening)
		if err != nil || !spells(p.Records[0].Args, sha256.Sum256([]byte(r.Args))) {
			return p, &Fault{Seq: p.Records[0].Seq, Reason: "opening_edited", Message: "its args opening does not match its commitment: it was edited"}
		}
		p.Args = opening.Value
	}
	return p, nil
}

// checkInReceipt checks a record's countersignature, if it has one. That of a reusable approval
// was made for another request, whose first record the receipt does not hold.
func checkInReceipt(r *Record, own bool, first *tlog.Hash) *Fault {
	if !r.byPasskey() {
		return nil
	}
	err := r.CheckCountersignature()
	if err == nil && own && !spells(r.Countersignature.First, *first) {
		err = errors.New("it was made for another request")
	}
	// guard "receipts: a countersignature is checked"
	if err != nil {
		return &Fault{Seq: r.Seq, Reason: "bad_countersignature", Message: "the broker signed it, but its countersignature is false: " + err.Error()}
	}
	return nil
}

func (p Proven) spends(approval string) bool {
	return slices.ContainsFunc(p.Records, func(r Record) bool { return r.Type == Claim && r.Approval == approval })
}

func (in Included) provenAt(seq int64, tree tlog.Tree) bool {
	var proof tlog.RecordProof
	for _, text := range in.Proof {
		hash, err := tlog.ParseHash(text)
		if err != nil {
			return false
		}
		proof = append(proof, hash)
	}
	return tlog.CheckRecord(proof, tree.N, tree.Hash, seq-1, tlog.RecordHash([]byte(in.Record))) == nil
}
