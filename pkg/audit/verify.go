package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// maxLine is the longest line of a log, without its line ending.
const maxLine = 1 << 20

// Summary describes a log that verified.
type Summary struct {
	Checkpoint
	Simulated int64 // records made with a simulator in place of a provider
	Erased    int64 // records whose args opening was erased
	Claims    int64 // counted only by Replay
	Approved  int64 // claims that spent an approval
}

// Fault is why a log or a receipt does not verify.
type Fault struct {
	Seq     int64  `json:"seq,omitempty"`  // the first bad record; 0 if no single record is to blame
	Line    int64  `json:"line,omitempty"` // from 1
	Reason  string `json:"reason"`         // a stable code
	Message string `json:"message"`
}

func (f *Fault) Error() string {
	switch {
	case f.Seq == 0 && f.Line == 0:
		return f.Message
	case f.Seq == 0:
		return fmt.Sprintf("line %d: %s", f.Line, f.Message)
	case f.Line == 0:
		return fmt.Sprintf("record %d: %s", f.Seq, f.Message)
	}
	return fmt.Sprintf("record %d (line %d): %s", f.Seq, f.Line, f.Message)
}

// badRecord blames a record. Up to the first fault, record n is on line n.
func badRecord(seq int64, reason, format string, args ...any) *Fault {
	return &Fault{Seq: seq, Line: seq, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Verify checks an exported log against the broker's keys, in one pass and in
// constant memory. A log that does not verify gives a *Fault.
//
// It calls visit, unless that is nil, with each record of the given types, or of any if none is
// given. The signature comes last, so trust nothing that visit saw unless Verify returns no error.
func Verify(r io.Reader, keys note.Verifiers, visit func(Record), types ...Type) (Summary, error) {
	v := verifier{visit: visit, types: types}
	return v.run(r, keys)
}

// Replay is Verify, and also requires that the log extends each of the earlier
// checkpoints and keeps the rules: one claim for each effect, each approval spent
// within its quorum, count and time, and nothing dispatched under an engaged switch.
// Its memory grows with the requests and approvals that are open at one time.
func Replay(r io.Reader, keys note.Verifiers, earlier []Checkpoint, visit func(Record), types ...Type) (Summary, error) {
	v := verifier{visit: visit, types: types, rules: newRules()}
	v.history.earlier = slices.SortedFunc(slices.Values(earlier), func(a, b Checkpoint) int { return cmp.Compare(a.N, b.N) })
	v.history.reach(&v.tree)
	s, err := v.run(r, keys)
	if err != nil {
		return Summary{}, err
	}
	// These faults blame whoever has the signing key, so they are reported only once the signature has verified.
	if fault := cmp.Or(v.history.fault(s.Checkpoint), v.breach); fault != nil {
		return Summary{}, fault
	}
	s.Claims, s.Approved = v.rules.claims, v.rules.spent
	return s, nil
}

func (v *verifier) run(r io.Reader, keys note.Verifiers) (Summary, error) {
	in := bufio.NewReaderSize(r, maxLine+len("\r\n"))
	for {
		seq := v.tree.size + 1
		raw, err := in.ReadSlice('\n')
		b, whole := bytes.CutSuffix(raw, []byte("\n"))
		if whole {
			b = bytes.TrimSuffix(b, []byte("\r"))
		}
		switch {
		case len(b) > maxLine:
			return Summary{}, badRecord(seq, "too_long", "the line is longer than 1 MiB, which no record is")
		case err != nil && !errors.Is(err, io.EOF):
			return Summary{}, err
		case len(raw) == 0:
			return Summary{}, badRecord(seq, "no_checkpoint",
				"the file ends after %d records with no checkpoint: it was cut off here, or the export did not finish", v.tree.size)
		case bytes.HasPrefix(b, []byte(`{"checkpoint":`)):
			return v.finish(b, in, keys)
		case !whole:
			return Summary{}, badRecord(seq, "cut", "the file ends inside this line, with no checkpoint: it was cut off")
		}
		if fault := v.add(b); fault != nil {
			return Summary{}, fault
		}
	}
}

type verifier struct {
	visit     func(Record)
	types     []Type
	tree      frontier
	last      tlog.Hash
	simulated int64
	absent    absences
	history   history
	rules     *rules // nil if they are not checked
	breach    *Fault // the first
}

func (v *verifier) add(b []byte) *Fault {
	seq := v.tree.size + 1
	l, ok := splitLine(b)
	switch {
	case len(b) == 0:
		return badRecord(seq, "malformed", "the line is empty, where a record or the checkpoint should be")
	case !ok:
		return badRecord(seq, "malformed", "the line is neither a record nor a checkpoint as the broker exports them: it was edited or reformatted, or this is no export")
	}
	r, ok := decodeRecord(l.record)
	hash := tlog.RecordHash(l.record)
	switch {
	case r.Version > Version:
		return badRecord(seq, "newer_version",
			"it claims format version %d, and this program reads version %d; check it with a newer countersign-verify", r.Version, Version)
	case !spells(string(l.hash), hash):
		return badRecord(seq, "edited", "it does not match its hash: it was edited")
	case !ok || r.Version != Version:
		return badRecord(seq, "malformed", "its fields are not those of format version %d", Version)
	case r.Seq > seq:
		return badRecord(seq, "out_of_order", "record %d is in its place: it was removed or moved", r.Seq)
	case r.Seq < seq:
		return badRecord(seq, "out_of_order", "record %d is in its place: an earlier record was repeated", r.Seq)
	case seq == 1 && r.Prev != "":
		return badRecord(seq, "chain_broken", "it names a predecessor, which a first record does not have")
	// guard "verifier: a record names its predecessor"
	case seq > 1 && !spells(r.Prev, v.last):
		return badRecord(seq-1, "chain_broken", "it is not the predecessor that record %d names: one of the two was rewritten, with a new hash", seq)
	case l.rule == nil && r.Rule != "":
		return badRecord(seq, "opening_missing", "its rule opening was removed")
	case l.rule != nil && !spells(r.Rule, sha256.Sum256(l.rule)):
		return badRecord(seq, "opening_edited", "its rule opening does not match its commitment: it was edited")
	case l.args != nil && !spells(r.Args, sha256.Sum256(l.args)):
		return badRecord(seq, "opening_edited", "its args opening does not match its commitment: it was edited")
	case l.args == nil && r.Args != "":
		v.absent.add(seq)
	}
	if r.Simulated {
		v.simulated++
	}
	v.last = hash
	v.tree.add(hash)
	v.history.reach(&v.tree)
	if v.rules != nil && v.breach == nil {
		v.breach = v.rules.apply(&r, hash)
	}

	if r.Type == Erase {
		v.absent.erasedThrough = max(v.absent.erasedThrough, min(r.Through, seq-1))
	}
	if v.visit != nil && (len(v.types) == 0 || slices.Contains(v.types, r.Type)) {
		v.visit(r)
	}
	return nil
}

// finish checks the checkpoint on line b, and that only blank lines follow it.
func (v *verifier) finish(b []byte, rest *bufio.Reader, keys note.Verifiers) (Summary, error) {
	n := v.tree.size
	c, fault := openCheckpointLine(b, keys)
	if fault != nil {
		fault.Line = n + 1
		return Summary{}, fault
	}
	next, err := rest.ReadByte()
	for err == nil && strings.IndexByte(" \t\r\n", next) >= 0 {
		next, err = rest.ReadByte()
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return Summary{}, err
	case c.N > n:
		fault = badRecord(n+1, "cut", "it is not before the checkpoint, which covers %d records: the last %d were removed or moved", c.N, c.N-n)
	case c.N < n:
		fault = badRecord(c.N+1, "appended", "the checkpoint covers only %d records: this one and any after it were added", c.N)
	// guard "verifier: the records match the checkpoint"
	case c.Hash != v.tree.root():
		fault = &Fault{Line: n + 1, Reason: "rewritten", Message: "the records agree with each other but not with the signed checkpoint: " +
			"they were rewritten from some point on. Only the checkpoint shows this, so it cannot name the first; compare with an earlier export"}
	default:
		fault = v.absent.fault()
	}
	if fault == nil && err == nil {
		fault = &Fault{Seq: n + 1, Line: n + 2, Reason: "appended", Message: "something follows the checkpoint, and no signature covers it"}
	}
	if fault != nil {
		return Summary{}, fault
	}
	return Summary{Checkpoint: c, Simulated: v.simulated, Erased: v.absent.count}, nil
}

// frontier holds the roots of the complete subtrees of an RFC 6962 tree, largest first.
type frontier struct {
	size  int64
	roots []tlog.Hash
}

func (f *frontier) add(h tlog.Hash) {
	for n := f.size; n&1 == 1; n >>= 1 {
		top := len(f.roots) - 1
		h, f.roots = tlog.NodeHash(f.roots[top], h), f.roots[:top]
	}
	f.roots = append(f.roots, h)
	f.size++
}

func (f *frontier) root() tlog.Hash {
	if f.size == 0 {
		return sha256.Sum256(nil)
	}
	h := f.roots[len(f.roots)-1]
	for _, left := range slices.Backward(f.roots[:len(f.roots)-1]) {
		h = tlog.NodeHash(left, h)
	}
	return h
}

// absences tracks the records that lack their args opening. If an erase record covers the newest of
// them, it covers all. The others are kept only so that a fault can name the first that is not covered.
type absences struct {
	count, first  int64
	newest        [4096]int64 // a ring
	erasedThrough int64
}

func (a *absences) add(seq int64) {
	if a.count == 0 {
		a.first = seq
	}
	a.newest[a.count%int64(len(a.newest))] = seq
	a.count++
}

func (a *absences) fault() *Fault {
	const message = "its args opening was removed, and no erase record covers it"
	uncovered := slices.DeleteFunc(slices.Clone(a.newest[:]), func(seq int64) bool { return seq <= a.erasedThrough })
	switch {
	case len(uncovered) == 0:
		return nil
	case a.first > a.erasedThrough:
		return badRecord(a.first, "opening_missing", message)
	case len(uncovered) == len(a.newest):
		return badRecord(slices.Min(uncovered), "opening_missing",
			message+"; so many are gone that the first may lie earlier, after record %d", a.erasedThrough)
	}
	return badRecord(slices.Min(uncovered), "opening_missing", message)
}
