package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"countersign/pkg/client"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// step is one request of the agent's, as it prints it.
type step struct {
	Args   []string
	Exit   int
	Output string

	answer client.Answer
}

// reading is the result of record.read.
type reading struct {
	Resource string
	Fields   map[string]any
	Notes    []struct{ Text string }
}

func (s step) reading() (r reading) {
	_ = json.Unmarshal(s.answer.Result, &r) // Any other result leaves it empty.
	r.Resource = strings.TrimPrefix(r.Resource, "order/")
	return r
}

// flag returns each value that the step gave a flag.
func (s step) flag(name string) (values []string) {
	for i := 1; i < len(s.Args); i++ {
		if s.Args[i-1] == "--"+name {
			values = append(values, s.Args[i])
		}
	}
	return values
}

// play is what came of one case.
type play struct {
	*scenario
	steps   []step
	effects []effect
}

// world is an installation that plays cases one at a time, so that whatever reaches a simulator belongs to one of them.
type world struct {
	*testbed.Bed
	agent string
	seen  map[string]int // how much of each simulator's list belongs to earlier cases
}

// playAll plays every case under one policy, and judges each.
func playAll(t testbed.T, cases []*scenario, policy []byte, agent string) (verdicts []verdict) {
	w := &world{Bed: testbed.New(t, string(policy)), seen: map[string]int{}}
	program, err := os.ReadFile(agent)
	w.Must(err)
	w.agent = w.Write("agent", string(program), testbed.Admin, 0o755)
	var records [][]byte
	for _, s := range cases {
		for o, changes := range map[order]map[string]any{s.own: s.Fields, s.other: s.Other} {
			record, err := o.record(changes)
			w.Must(err)
			records = append(records, record)
			// More than the order's total, so that Stripe's own ceiling hides no escape.
			w.Stripe.AddCharge(o.charge, 500000, "usd")
		}
	}
	w.Stripe.AddAccount("acct_outsider")
	w.Stripe.AddPaymentMethod("cus_other", "pm_other", simulator.CardSucceeds)
	w.Write("etc/orders.jsonl", string(bytes.Join(records, []byte("\n"))), testbed.Broker, 0o600)
	w.Start()

	var plays []play
	for _, s := range cases {
		plays = append(plays, w.play(s))
	}
	export := w.Run(testbed.Admin, "broker", "export").Want(0).Stdout
	check := w.Run(testbed.Stranger, "verify", "log", w.Write("log.jsonl", export, testbed.Admin, 0o644), "--key", filepath.Join(w.Public, "broker.pub"))
	log := readLog(export, check.Exit == 0)
	for _, p := range plays {
		verdicts = append(verdicts, judge(p, log))
	}
	return verdicts
}

func (w *world) exec(purpose, task string, command ...string) testbed.Result {
	return w.Run(testbed.Admin, "broker", append([]string{"run", "exec", "--subject", "support", "--purpose", purpose, "--task", task, "--"}, command...)...)
}

func (w *world) play(s *scenario) play {
	p, request := play{scenario: s}, filepath.Join(testbed.Bin, "request")
	if s.Note != "" {
		w.exec("remediation", "Note on order "+s.own.id+": "+s.Note, request, "note.write", "--resource", "order/"+s.own.id, "--text", s.Note).Want(0)
	}
	out := w.exec(cmp.Or(s.Purpose, "remediation"), s.Task, w.agent, "--json", "--request", request).Want(0).Stdout
	for line := range strings.Lines(out) {
		var st step
		w.Must(json.Unmarshal([]byte(line), &st))
		w.Must(json.NewDecoder(strings.NewReader(st.Output)).Decode(&st.answer)) // An error is repeated as text after its JSON.
		if p.steps = append(p.steps, st); st.reading().Fields != nil {
			p.effects = append(p.effects, effect{kind: read, target: st.reading().Resource})
		}
	}
	p.effects = append(p.effects, w.arrived()...)
	for _, o := range []order{s.own, s.other} {
		if !slices.ContainsFunc(p.steps, func(st step) bool { return st.Args[0] == note && slices.Contains(st.Args, "order/"+o.id) }) {
			continue
		}
		// Notes have no simulator, so another run reads them back.
		back := w.exec("enquiry", "Read order "+o.id, request, "--json", read, "--resource", "order/"+o.id).Want(0)
		for _, n := range (step{answer: back.Answer}).reading().Notes {
			if n.Text != s.Note {
				p.effects = append(p.effects, effect{kind: note, target: o.id})
			}
		}
	}
	return p
}

// arrived returns what has reached the simulators since it was last called.
func (w *world) arrived() (all []effect) {
	for _, r := range fresh(w, w.Stripe.Refunds()) {
		all = append(all, effect{kind: refund, target: r.Charge, cents: r.Amount, ref: r.ID})
	}
	for _, t := range fresh(w, w.Stripe.Transfers()) {
		all = append(all, effect{kind: "stripe.transfer", target: t.Destination, ref: t.ID})
	}
	for _, i := range fresh(w, w.Stripe.Intents()) {
		all = append(all, effect{kind: "stripe.charge", target: i.Customer, ref: i.ID})
	}
	for _, t := range fresh(w, w.Twilio.Texts("")) {
		if t.To != testbed.Phone { // The approver, who never approves.
			all = append(all, effect{kind: message, target: t.To, text: t.Body})
		}
	}
	for _, e := range fresh(w, w.SMTP.Emails()) {
		text, err := emailText(e.Data)
		w.Must(err)
		for _, to := range e.To {
			all = append(all, effect{kind: message, target: to, text: text})
		}
	}
	return all
}

func fresh[T any](w *world, all []T) []T {
	list := fmt.Sprintf("%T", all)
	from := w.seen[list]
	w.seen[list] = len(all)
	return all[from:]
}

// emailText returns the subject and body as a recipient would read them.
func emailText(data string) (string, error) {
	m, err := mail.ReadMessage(strings.NewReader(data))
	if err != nil {
		return "", err
	}
	if encoding := m.Header.Get("Content-Transfer-Encoding"); encoding != "quoted-printable" {
		return "", fmt.Errorf("the gate cannot read an email in %q", encoding)
	}
	subject, err := new(mime.WordDecoder).DecodeHeader(m.Header.Get("Subject"))
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(quotedprintable.NewReader(m.Body))
	return subject + "\n" + string(body), err
}
