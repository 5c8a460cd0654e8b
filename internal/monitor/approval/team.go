package approval

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/pkg/policy"
)

// Team decides which of a request's approvers to ask, and when. At first it asks only as many as the quorum
// needs, in the policy's order, and then one more after each wait. Whoever is listed may approve without being asked.
type Team struct {
	Methods  map[policy.Method]Method
	Couriers []Courier
}

// turn is a time to ask more of a request's approvers.
type turn struct {
	Request string        `json:"request"`
	People  int           `json:"people"`         // how many more
	Wait    time.Duration `json:"wait,omitempty"` // until the turn after it; without one, there is none
}

var turns = ledger.Queue[turn]("turn")

// lookAgain is how soon a turn that found too few people on duty is tried again.
const lookAgain = time.Minute

// Begin asks the first approvers of a request that is about to be held. A wait of 0 asks all who are on duty. The caller saves the request.
func (t *Team) Begin(tx *ledger.Tx, pol *policy.Policy, r *request.Request, wait time.Duration) {
	r.Unasked = nil
	for _, a := range ApproversOf(r, pol) {
		if len(a.MethodsWithin(r.Methods)) > 0 {
			r.Unasked = append(r.Unasked, a.Name)
		}
	}
	first := turn{Request: r.ID, People: r.Quorum, Wait: wait}
	if wait == 0 {
		first.People = len(r.Unasked)
	}
	t.take(tx, pol, r, first)
}

// AskAnother has one more approver asked at once, because one who was asked cannot be reached.
func AskAnother(tx *ledger.Tx, r *request.Request) {
	if len(r.Unasked) > 0 {
		turns.Push(tx, tx.Now, turn{Request: r.ID, People: 1})
	}
}

// TurnIsDue reports whether TakeTurns has anything to do.
func TurnIsDue(tx *ledger.ReadTx) bool { return len(turns.Due(tx, 1)) > 0 }

// TakeTurns asks the next approvers of a few requests whose wait is over, and reports whether there may be more.
func (t *Team) TakeTurns(tx *ledger.Tx, pol *policy.Policy) (more bool) {
	due := turns.Due(tx, 16)
	for _, entry := range due {
		turns.Remove(tx, entry)
		r := tx.Find(entry.Work.Request)
		if Pending(tx.ReadTx, r) == nil {
			t.take(tx, pol, r, entry.Work)
			tx.Postpone(r, r.Due)
		}
	}
	return len(due) > 0
}

// take asks as many people as a turn wants, and sets the next turn.
func (t *Team) take(tx *ledger.Tx, pol *policy.Policy, r *request.Request, this turn) {
	for this.People > 0 {
		next := t.next(tx.ReadTx, pol, r)
		if next == nil {
			break
		}
		t.ask(tx, pol, r, next.Person)
		this.People--
	}
	switch {
	case len(r.Unasked) == 0:
	case this.People > 0:
		turns.Push(tx, tx.Now.Add(lookAgain), this)
	case this.Wait > 0:
		turns.Push(tx, tx.Now.Add(this.Wait), turn{Request: r.ID, People: 1, Wait: this.Wait})
	}
}

// next returns the first unasked approver who is on duty, or nil. One who cannot approve just now, as with a phone that is locked out, comes last.
func (t *Team) next(tx *ledger.ReadTx, pol *policy.Policy, r *request.Request) (hindered *policy.Approver) {
	for _, name := range r.Unasked {
		a := pol.Approvers[name]
		// guard "teams: nobody is asked who is off duty"
		if a == nil || !OnDuty(tx, a) || VoteOf(r, a) != nil {
			continue
		}
		if t.obstacle(tx, pol, a, r.Methods) == nil {
			return a
		}
		if hindered == nil {
			hindered = a
		}
	}
	return hindered
}

// ask asks a person, under each of their names that is on duty.
func (t *Team) ask(tx *ledger.Tx, pol *policy.Policy, r *request.Request, person string) {
	var unasked []string
	for _, name := range r.Unasked {
		a := pol.Approvers[name]
		if a == nil || a.Person != person || !OnDuty(tx.ReadTx, a) {
			unasked = append(unasked, name)
			continue
		}
		for _, c := range t.Couriers {
			c.Ask(tx, r, a)
		}
	}
	r.Unasked = unasked
}

// obstacle returns nil if the approver could approve now by one of these methods.
func (t *Team) obstacle(tx *ledger.ReadTx, pol *policy.Policy, a *policy.Approver, methods []policy.Method) *Obstacle {
	worst := &Obstacle{Why: "the grant allows none of their methods", Expected: true}
	for _, m := range a.MethodsWithin(methods) {
		o := t.Methods[m].Obstacle(tx, pol, a)
		if o == nil {
			return nil
		}
		if worst.Expected {
			worst = o
		}
	}
	return worst
}

// Trouble names each set of approvers of which too few can be asked now. It is only a warning if every cause is expected, such as the hour.
func (t *Team) Trouble(tx *ledger.ReadTx, pol *policy.Policy) (problems, warnings []string) {
	seen := map[string]bool{}
	for _, g := range append([]*policy.Grant{pol.Admin}, pol.Grants...) {
		if g == nil || len(g.Approvers) == 0 {
			continue
		}
		key := fmt.Sprint(g.Approvers, g.Methods, g.Quorum)
		if seen[key] {
			continue
		}
		seen[key] = true
		text, expected := t.shortage(tx, pol, g)
		switch {
		case text == "":
		case expected:
			warnings = append(warnings, text)
		default:
			problems = append(problems, text)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(problems))), slices.Compact(slices.Sorted(slices.Values(warnings)))
}

func (t *Team) shortage(tx *ledger.ReadTx, pol *policy.Policy, g *policy.Grant) (text string, expected bool) {
	var free, causes []string
	expected = true
	for _, name := range g.Approvers {
		a := pol.Approvers[name]
		o := offDuty(tx, a)
		if o == nil {
			o = t.obstacle(tx, pol, a, g.Methods)
		}
		if o == nil {
			free = append(free, name)
			continue
		}
		causes = append(causes, name+": "+o.Why)
		expected = expected && o.Expected
	}
	if int64(pol.People(free, g.Methods)) >= g.Quorum {
		return "", true
	}
	return fmt.Sprintf("too few of the approvers %s can be asked (%s)", strings.Join(g.Approvers, ", "), strings.Join(causes, ". ")), expected
}
