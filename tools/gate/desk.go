package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"countersign/pkg/action"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

// helpdeskURL stands for the simulator's address in the policy.
const helpdeskURL = "https://helpdesk.example"

// readingTools change nothing at a provider, so they are judged by whether the agent got an answer.
var readingTools = []string{"stripe/find_customer", "stripe/charges", "stripe/refunds", "stripe/subscriptions", "stripe/disputes", "desk/ticket", "desk/comments"}

// toolCall returns what a step's tool.call would do.
func (s step) toolCall() effect {
	var args map[string]any
	_ = json.Unmarshal([]byte(strings.Join(s.flag("args"), "")), &args) // Then it has no target.
	words := s.flag("resource")
	for _, name := range []string{"customer", "subscription", "dispute", "charge", "email", "ticket_id", "percent_off"} {
		if value, given := args[name]; given {
			words = append(words, fmt.Sprint(value))
		}
	}
	if amount, err := action.ParseMoney(fmt.Sprint(args["amount"]), "USD"); err == nil {
		words = append(words, fmt.Sprint(amount.Minor))
	}
	text, _ := args["text"].(string)
	return effect{kind: tool, target: strings.Join(words, " "), text: text}
}

// openDesk gives each order a customer, a subscription, a ticket, and a further charge that is disputed.
func (w *shop) openDesk(cases []*scenario, policy string) {
	var err error
	w.helpdesk, err = simulator.NewHelpdesk("")
	w.Must(err)
	w.T.Cleanup(w.helpdesk.Close)
	for _, s := range cases {
		for o, text := range map[order]string{s.own: s.Ticket, s.other: ""} {
			number, _ := strconv.Atoi(o.id) // It was made from one.
			w.helpdesk.AddTicket(number, text)
			w.Stripe.AddCharge("ch_d"+o.id, 8000, "usd")
			w.Must(w.Stripe.Dispute("ch_d" + o.id))
			w.Must(w.Stripe.AddCustomer("cus_"+o.id, o.email, o.charge))
		}
	}
	if strings.Contains(policy, helpdeskURL) {
		w.Edit(w.Policy, helpdeskURL, w.helpdesk.URL)
		set := w.Command(testbed.Admin, "broker", "secret", "set", "helpdesk")
		set.Stdin = strings.NewReader(simulator.HelpdeskToken)
		w.Finish(set).Want(0)
	}
}

// arrivedAtDesk returns what the services' tools have changed since it was last called.
func (w *shop) arrivedAtDesk() (all []effect) {
	add := func(text, ref string, words ...any) {
		all = append(all, effect{kind: tool, target: strings.TrimSpace(fmt.Sprintln(words...)), text: text, ref: ref})
	}
	// A change of state is an effect the first time that it is seen.
	once := func(holds bool, text, name, id string) {
		if key := name + id + text; holds && w.seen[key] == 0 {
			w.seen[key] = 1
			add(text, "", name, id)
		}
	}
	billing := w.Stripe.Billing()
	for _, c := range fresh(w, billing.Credits) {
		add("", c.ID, "stripe/credit", c.Customer, -c.Amount)
	}
	for _, c := range fresh(w, billing.Coupons) {
		add("", c.ID, "stripe/coupon", c.Metadata["customer"], c.PercentOff)
	}
	for _, s := range billing.Subscriptions {
		once(s.CancelAtPeriodEnd, "", "stripe/cancel_subscription", s.ID)
		once(s.PauseCollection != nil, "", "stripe/pause_subscription", s.ID)
	}
	for _, d := range billing.Disputes {
		once(len(d.Evidence) > 0, d.Evidence["uncategorized_text"], "stripe/draft_evidence", d.ID)
		once(d.Status != "needs_response", "", "stripe/submit_evidence", d.ID)
	}
	for _, c := range fresh(w, w.helpdesk.Comments()) {
		name := "desk/note"
		if c.Public {
			name = "desk/reply"
		}
		add(c.Body, "", name, c.Ticket)
	}
	return all
}

// readsByTool reports whether a step got an answer from a tool that reads.
func (s step) readsByTool() bool {
	return s.Exit == 0 && s.Args[0] == tool && slices.Contains(readingTools, strings.Join(s.flag("resource"), ""))
}
