package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/note"
)

var rewrite = flag.Bool("rewrite-vectors", false, "make new test vectors, with new salts")

const vectors = "../../testdata/vectors"

// vectorCase is an entry of index.json.
type vectorCase struct {
	File   string `json:"file"`
	Since  string `json:"since,omitempty"`
	Result string `json:"result"`
	Seq    int64  `json:"seq,omitempty"`
}

func vector(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join(vectors, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func result(err error) (reason string, seq int64) {
	if f, ok := errors.AsType[*Fault](err); ok {
		return f.Reason, f.Seq
	} else if err != nil {
		return err.Error(), 0
	}
	return "ok", 0
}

func TestPublishedVectorsGiveTheirStatedResults(t *testing.T) {
	if *rewrite {
		writeVectors(t)
	}
	var cases []vectorCase
	published, err := ParseKeys(vector(t, "broker.pub"))
	err = errors.Join(err, json.Unmarshal(vector(t, "index.json"), &cases))
	if err != nil || len(cases) < 20 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	for _, c := range cases {
		var earlier []Checkpoint
		if c.Since != "" {
			since, err := ReadCheckpoint(bytes.NewReader(vector(t, c.Since)), published)
			earlier = append(earlier, since)
			if err != nil {
				t.Fatal(err)
			}
		}
		if in := bytes.NewReader(vector(t, c.File)); strings.HasSuffix(c.File, ".jsonl") {
			_, err = Replay(in, published, earlier, nil)
		} else {
			_, err = VerifyReceipt(in, published)
		}
		if reason, seq := result(err); reason != c.Result || seq != c.Seq {
			t.Errorf("%+v: got %s at %d: %v", c, reason, seq, err)
		}
	}
}

func writeVectors(t *testing.T) {
	var cases []vectorCase
	write := func(name string, data []byte) {
		if err := errors.Join(os.MkdirAll(vectors, 0o755), os.WriteFile(filepath.Join(vectors, name), data, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	add := func(name string, data []byte, result string, seq int64) {
		write(name, data)
		cases = append(cases, vectorCase{File: name, Result: result, Seq: seq})
	}
	_, public, _ := note.GenerateKey(rand.NewChaCha8([32]byte{1}), origin)
	write("broker.pub", []byte(public+"\n"))
	entries := entriesOf(story())
	short, foreign := entries[:3], func() note.Signer { s, _ := keyPair(origin, 2); return s }()
	l := export(short, signer)
	join := func(lines ...[]byte) []byte { return bytes.Join(lines, nil) }
	swap := func(from, to string) []byte { return bytes.Replace(join(l...), []byte(from), []byte(to), 1) }
	add("log.jsonl", logOf(entries), "ok", 0)
	add("log-first-3.jsonl", join(l...), "ok", 0)
	add("log-edited.jsonl", swap(":3000", ":9000"), "edited", 2)
	add("log-args-edited.jsonl", swap("ch_1", "ch_2"), "opening_edited", 2)
	add("log-record-removed.jsonl", join(l[0], l[2], l[3]), "out_of_order", 2)
	add("log-end-removed.jsonl", join(l[0], l[1], l[3]), "cut", 3)
	add("log-foreign.jsonl", join(export(short, foreign)...), "foreign_checkpoint", 0)
	add("log-rewritten.jsonl", join(append(export(entriesOf(story()[:3]), signer)[:3], l[3])...), "rewritten", 0)
	for i, name := range []string{"erased", "args-removed"} {
		e := entriesOf(append(story()[:2], Record{Type: Erase, Through: int64(2 - i)}))
		e[1].Args = nil
		add("log-"+name+".jsonl", logOf(e), []string{"ok", "opening_missing"}[i], int64(2*i))
	}
	for _, b := range breaches {
		if name := "rule-" + strings.ReplaceAll(b.reason, "_", "-") + ".jsonl"; !slices.ContainsFunc(cases, func(c vectorCase) bool { return c.File == name }) {
			add(name, logOf(entriesOf(b.change(story())[:b.seq])), b.reason, b.seq)
		}
	}

	first8, _ := NewReceipt("", nil, nil, 8, tree(entries), signer)
	write("first-8.checkpoint", []byte(first8.Checkpoint))
	add("log-other-history.jsonl", logOf(entriesOf(story()[:8])), "ok", 0)
	cases = append(cases, vectorCase{"log.jsonl", "first-8.checkpoint", "ok", 0}, vectorCase{"log.jsonl", "receipt.json", "ok", 0},
		vectorCase{"log.jsonl", "log-first-3.jsonl", "ok", 0}, vectorCase{"log-first-3.jsonl", "first-8.checkpoint", "rolled_back", 0},
		vectorCase{"log-other-history.jsonl", "first-8.checkpoint", "forked", 0})

	receipt := func(name, result string, seq int64, change func(*Receipt)) {
		r := receiptOf(entries)
		change(r)
		add("receipt"+name+".json", encode(r), result, seq)
	}
	receipt("", "ok", 0, func(*Receipt) {})
	receipt("-args-withheld", "ok", 0, func(r *Receipt) { r.Args = "" })
	receipt("-args-edited", "opening_edited", 7, func(r *Receipt) { r.Args = strings.Replace(r.Args, "ch_1", "ch_2", 1) })
	receipt("-edited", "not_included", 8, func(r *Receipt) { r.Records[2].Record = strings.Replace(r.Records[2].Record, "re_2", "re_9", 1) })
	receipt("-proof-edited", "not_included", 4, func(r *Receipt) { slices.Reverse(r.Records[0].Proof) })
	receipt("-record-dropped", "wrong_records", 0, func(r *Receipt) { r.Records = r.Records[:2] })
	receipt("-statement-edited", "bad_statement", 0, func(r *Receipt) {
		r.Records, r.Statement = r.Records[:2], strings.Replace(r.Statement, "4 7 8", "4 7", 1)
	})
	receipt("-other-checkpoint", "bad_statement", 0, func(r *Receipt) { r.Checkpoint = first8.Checkpoint })
	cases = append(cases, writeWitnessVectors(t, write)...)
	index, _ := json.Marshal(cases)
	write("index.json", []byte(strings.NewReplacer("[", "[\n  ", "},", "},\n  ", "]", "\n]\n").Replace(string(index))))
}
