package ledger

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"slices"
	"strings"
	"time"

	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// RunEnded is why a request is denied when its run was revoked.
const RunEnded = "run_ended"

// Run is one task of one subject. The task's text is on its shelf.
type Run struct {
	ID       string           `json:"id"`
	Token    string           `json:"token"` // a keyed digest of it
	Subject  string           `json:"subject"`
	Purpose  string           `json:"purpose"`
	For      policy.Principal `json:"for,omitzero"`
	Launcher string           `json:"launcher,omitempty"` // its name, since uids differ between hosts; none for an administrator
	Expires  time.Time        `json:"expires"`

	// The run's own limits.
	ActionsLeft int64            `json:"actions_left"`
	Only        []policy.Pattern `json:"only,omitempty"` // actions
	Ceiling     action.Money     `json:"ceiling,omitzero"`

	Spends []runSpend       `json:"spends,omitempty"`
	Drawn  map[string]int64 `json:"drawn,omitempty"` // from each trusted amount
}

type runSpend struct {
	action.Money
	Action string `json:"action"`
	Plugin string `json:"plugin,omitempty"`
}

// Runs holds the runs that have not ended, by ID.
var Runs = Kind[Run]("run")

// RunShelf returns the shelf of a run.
func RunShelf[T any](run string) Shelf[T] { return Shelf[T]("run " + run) }

// Task returns the text of a run's task.
func (tx *Tx) Task(run string) string {
	if task := RunShelf[string](run).Get(tx, "task"); task != nil {
		return *task
	}
	return ""
}

// StartRun stores and logs a run, and returns its token, which the ledger does not keep.
func (tx *Tx) StartRun(run *Run, task string, uid uint32) (token string) {
	run.ID = "run_" + strings.ToLower(rand.Text()[:12])
	token = run.ID + "." + rand.Text()
	run.Token = tx.ledger.Digest("token", token)
	Runs.Put(tx, run.ID, run)
	RunShelf[string](run.ID).Put(tx, "task", task)
	record := audit.Record{
		Type: audit.RunStart, Run: run.ID, Subject: run.Subject, Purpose: run.Purpose, By: cmp.Or(run.Launcher, "admin"), UID: &uid,
		Expires: run.Expires, Uses: int(run.ActionsLeft), Text: tx.ledger.Text(task),
	}
	var args any
	if run.For != (policy.Principal{}) {
		args = map[string]any{"for": run.For}
	}
	tx.AppendWith(record, nil, args)
	return token
}

// RunOf returns the unexpired run that a token is for, if that is the subject's, or nil.
func (tx *Tx) RunOf(token, subject string) *Run {
	id, _, _ := strings.Cut(token, ".")
	run := Runs.Get(tx, id)
	if run == nil || subtle.ConstantTimeCompare([]byte(run.Token), []byte(tx.ledger.Digest("token", token))) != 1 ||
		run.Subject != subject || !tx.Now.Before(run.Expires) {
		return nil
	}
	return run
}

// EndRun voids what waits in a run, and erases its task, handles and trusted values. The record says who ended it, or why.
func (tx *Tx) EndRun(run *Run, record audit.Record) {
	for _, r := range tx.Open() {
		if r.Run == run.ID && r.Waiting() {
			tx.Deny(r, RunEnded)
		}
	}
	Runs.Delete(tx, run.ID)
	tx.exec(`DELETE FROM held WHERE shelf = $1`, string(RunShelf[any](run.ID)))
	record.Type, record.Run, record.Subject, record.Purpose = audit.RunEnd, run.ID, run.Subject, run.Purpose
	tx.Append(record)
}

// EndExpiredRuns ends each run whose token has expired and whose requests have all been settled.
func (tx *Tx) EndExpiredRuns() {
	open := tx.Open()
	for _, run := range Runs.All(tx) {
		if !tx.Now.Before(run.Expires) && !slices.ContainsFunc(open, func(r *Request) bool { return r.Run == run.ID }) {
			tx.EndRun(run, audit.Record{Reason: "expired"})
		}
	}
}

// Affords reports whether the run's own limits allow an action and its amount.
func (run *Run) Affords(name string, amount action.Money) (reason string) {
	switch {
	case run.Only != nil && !policy.MatchAny(run.Only, name):
		return policy.NoGrant
	case run.Ceiling.Currency == "" || amount.Minor == 0:
		return ""
	case amount.Currency != run.Ceiling.Currency || amount.Minor > run.Ceiling.Minor-run.spent(amount.Currency, policy.Scope{}).Total:
		return policy.OverBudget
	}
	return ""
}

func (run *Run) spent(currency string, scope policy.Scope) (spent policy.Spent) {
	if run == nil {
		return spent
	}
	for _, s := range run.Spends {
		if s.Currency == currency && (policy.Scope{Action: scope.Action, Plugin: scope.Plugin}).Holds(policy.Scope{Action: s.Action, Plugin: s.Plugin}) {
			spent.Total += s.Minor
		}
	}
	return spent
}

// countInRun adds a request's money to its run's, or with a sign of -1 takes it off.
func (tx *Tx) countInRun(r *Request, sign int64) {
	if r.Run == "" || r.Amount.Minor == 0 && r.Draws == nil {
		return
	}
	run := Runs.Get(tx, r.Run)
	if run == nil {
		return
	}
	i := slices.IndexFunc(run.Spends, func(s runSpend) bool {
		return s.Currency == r.Amount.Currency && s.Action == r.Action && s.Plugin == r.Plugin
	})
	if i < 0 {
		i, run.Spends = len(run.Spends), append(run.Spends, runSpend{action.Money{Currency: r.Amount.Currency}, r.Action, r.Plugin})
	}
	if run.Spends[i].Minor += sign * r.Amount.Minor; run.Drawn == nil {
		run.Drawn = map[string]int64{}
	}
	for source, minor := range r.Draws {
		run.Drawn[source] += sign * minor
	}
	Runs.Put(tx, run.ID, run)
}
