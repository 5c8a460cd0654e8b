package audit

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
	"pgregory.net/rapid"
)

const origin = "countersign/test"

func keyPair(name string, seed byte) (note.Signer, note.Verifiers) {
	private, public, _ := note.GenerateKey(rand.NewChaCha8([32]byte{seed}), name)
	signer, _ := note.NewSigner(private)
	keys, _ := ParseKeys([]byte(public + "\r\n\r\n" + public + "\r\n"))
	return signer, keys
}

var signer, keys = keyPair(origin, 1)

// chain seals n records, with text that imitates the layout. Change may alter each first.
func chain(n int, change func(*Record)) (entries []Entry) {
	const decoy = `\","args":{"salt":"`
	prev := ""
	for i := range n {
		r := Record{Seq: int64(i + 1), Prev: prev, Time: time.Unix(0, 0).UTC(), Broker: `b"\`, Key: "k", Type: Refuse,
			Simulated: i == 0, Subject: decoy, Detail: map[string]string{"a": "b", "args": strings.Repeat("0", hexSize)}}
		if change != nil {
			change(&r)
		}
		var rule, args any
		if i%2 == 0 {
			rule, args = decoy, map[string]any{"a": 1, "args": map[string]int{}, "rule": revealed{}}
		}
		e, _ := Seal(r, rule, args)
		entries, prev = append(entries, e), string(e.AppendLine(nil)[len(`{"hash":"`):][:hexSize])
	}
	return entries
}

func tree(entries []Entry) tlog.HashReader {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (out []tlog.Hash, _ error) {
		for _, i := range indexes {
			out = append(out, stored[i])
		}
		return out, nil
	})
	for i, e := range entries {
		more, _ := tlog.StoredHashesForRecordHash(int64(i), e.Hash, reader)
		stored = append(stored, more...)
	}
	return reader
}

// export takes the root from tlog, so that the frontier is checked against it.
func export(entries []Entry, by note.Signer) (lines [][]byte) {
	for _, e := range entries {
		lines = append(lines, e.AppendLine(nil))
	}
	root, _ := tlog.TreeHash(int64(len(entries)), tree(entries))
	signed, _ := Checkpoint{origin, tlog.Tree{N: int64(len(entries)), Hash: root}}.Sign(by)
	return append(lines, CheckpointLine(signed))
}

func check(lines ...[]byte) (Summary, Fault) {
	s, err := Verify(bytes.NewReader(bytes.Join(lines, nil)), keys, nil)
	if f, ok := errors.AsType[*Fault](err); ok {
		return s, *f
	}
	return s, Fault{}
}

func TestSoundLogsOfEverySizeVerifyAlsoWithCRLFAndBlankLinesAfter(t *testing.T) {
	for n := range 20 {
		log := bytes.Join(export(chain(n, nil), signer), nil)
		for _, saved := range [][]byte{log, log[:len(log)-1], append(bytes.ReplaceAll(log, []byte("\n"), []byte("\r\n")), "\r\n \t\n"...)} {
			if s, f := check(saved); f.Reason != "" || s.N != int64(n) || s.Origin != origin || s.Simulated != int64(min(n, 1)) {
				t.Fatalf("%d records: %+v, %+v", n, s, f)
			}
		}
	}
}

func TestEveryFlippedByteAndEveryCutFailsAtItsLine(t *testing.T) {
	log := bytes.Join(export(chain(2, nil), signer), nil)
	for i := range log {
		want := int64(bytes.Count(log[:i], []byte("\n")) + 1)
		for _, mask := range []byte{1, 0x20} {
			edited := slices.Clone(log)
			edited[i] ^= mask
			if _, f := check(edited); f.Line != want {
				t.Fatalf("byte %d ^ %#x, on line %d: %+v", i, mask, want, f)
			}
		}
		if _, f := check(log[:i]); f.Line != want && i < len(log)-1 {
			t.Fatalf("cut at %d, on line %d: %+v", i, want, f)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		edited := slices.Clone(log)
		edited[rapid.IntRange(0, len(log)-1).Draw(t, "at")] ^= rapid.ByteRange(1, 255).Draw(t, "mask")
		if _, f := check(edited); f.Reason == "" {
			t.Fatal("an edited log verified")
		}
	})
}

func TestTamperingNamesTheFirstBadRecord(t *testing.T) {
	entries := chain(4, nil)
	l := export(entries, signer)
	other := export(chain(4, nil), signer) // other salts, so other hashes
	foreign, _ := keyPair(origin, 2)
	without := func(rule bool) []byte {
		e := entries[2]
		if rule {
			e.Rule = nil
		} else {
			e.Args = nil
		}
		return e.AppendLine(nil)
	}
	respelt := slices.Clone(l[4])
	respelt[bytes.LastIndexByte(respelt, '=')-1]++ // sets one of base64's spare bits
	for name, c := range map[string]struct {
		lines  [][]byte
		seq    int64
		reason string
	}{
		"removed":       {[][]byte{l[0], l[2], l[3], l[4]}, 2, "out_of_order"},
		"swapped":       {[][]byte{l[0], l[2], l[1], l[3], l[4]}, 2, "out_of_order"},
		"repeated":      {[][]byte{l[0], l[1], l[1], l[2], l[3], l[4]}, 3, "out_of_order"},
		"last removed":  {[][]byte{l[0], l[1], l[2], l[4]}, 4, "cut"},
		"no checkpoint": {l[:4], 5, "no_checkpoint"},
		"appended":      {append(l[:4:4], export(entries[:3], signer)[3]), 4, "appended"},
		"data after":    {append(l[:5:5], l[3]), 5, "appended"},
		"data later":    {append(l[:5:5], []byte("\n \n"), l[3]), 5, "appended"},
		"rehashed":      {append([][]byte{other[0]}, l[1:]...), 1, "chain_broken"},
		"rewritten":     {append(other[:4:4], l[4]), 0, "rewritten"},
		"foreign":       {export(entries, foreign), 0, "foreign_checkpoint"},
		"respelt":       {append(l[:4:4], respelt), 0, "bad_checkpoint"},
		"no rule":       {[][]byte{l[0], l[1], without(true), l[3], l[4]}, 3, "opening_missing"},
		"no args":       {[][]byte{l[0], l[1], without(false), l[3], l[4]}, 3, "opening_missing"},
		"newer":         {[][]byte{l[0], bytes.Replace(l[1], []byte(`"v":1`), []byte(`"v":2`), 1)}, 2, "newer_version"},
		"too long":      {[][]byte{l[0], make([]byte, 2*maxLine)}, 2, "too_long"},
	} {
		if _, f := check(c.lines...); f.Seq != c.seq || f.Reason != c.reason {
			t.Errorf("%s: got %+v, want record %d, %s", name, f, c.seq, c.reason)
		}
	}
}

func TestAKeyVouchesOnlyForItsOwnOrigin(t *testing.T) {
	by, its := keyPair("countersign/other", 3)
	_, err := Verify(bytes.NewReader(bytes.Join(export(chain(1, nil), by), nil)), its, nil)
	if err == nil || !strings.Contains(err.Error(), "origin") {
		t.Fatal(err)
	}
}

func TestArgsMayBeMissingOnlyWhereALaterEraseCoversThem(t *testing.T) {
	for _, c := range []struct{ n, at, through, bad int64 }{
		{6, 6, 5, 0}, {6, 6, 4, 5}, {6, 6, 2, 3}, {6, 2, 6, 3}, {9000, 9000, 8999, 0}, {9000, 9000, 8000, 8001},
	} {
		entries := chain(int(c.n), func(r *Record) {
			if r.Seq == c.at {
				r.Type, r.Through = Erase, c.through
			}
		})
		for i := range entries {
			entries[i].Args = nil
		}
		if s, f := check(export(entries, signer)...); f.Seq != c.bad || c.bad == 0 && s.Erased != c.n/2 {
			t.Errorf("%+v: %+v, %+v", c, s, f)
		}
	}
}

// BenchmarkVerify reports verifying, with the replay, as a multiple of one SHA-256 of the same bytes.
func BenchmarkVerify(b *testing.B) {
	var records []Record
	for i := range 7000 {
		for _, r := range story() {
			for _, id := range []*string{&r.Request, &r.Approval} {
				if *id != "" {
					*id += strconv.Itoa(i)
				}
			}
			records = append(records, r)
		}
	}
	for i := range records {
		records[i].Time = noon
	}
	log := logOf(entriesOf(records))
	var verifying, hashing time.Duration
	for b.Loop() {
		start := time.Now()
		sha256.Sum256(log)
		middle := time.Now()
		if _, err := Replay(bytes.NewReader(log), keys, nil, nil); err != nil {
			b.Fatal(err)
		}
		hashing, verifying = hashing+middle.Sub(start), verifying+time.Since(middle)
	}
	b.ReportMetric(float64(verifying)/float64(hashing), "x-sha256")
}
