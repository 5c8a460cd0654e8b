package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"slices"
	"strings"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Run is one task of one subject. The task's text is personal data: see OfRun.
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
	Allow       []policy.Kind    `json:"allow,omitempty"` // if set, these decide in place of the task's words

	Private bool `json:"private,omitempty"` // it has read something that the policy calls so

	Spends []runSpend       `json:"spends,omitempty"`
	Drawn  map[string]int64 `json:"drawn,omitempty"` // from each trusted amount
	// Awaited is what the requests that wait for a person would draw.
	Awaited map[string]int64 `json:"awaited,omitempty"`
}

type runSpend struct {
	action.Money
	Action string `json:"action"`
	Plugin string `json:"plugin,omitempty"`
}

// Runs holds the runs that have not ended, by ID.
var Runs = Collection[Run]("run")

// OfRun returns the personal data of a run, which is erased when the run ends.
func OfRun[T any](run string) Personal[T] { return Personal[T]("run " + run) }

// Task returns the text of a run's task.
func (tx *ReadTx) Task(run string) string {
	if task := OfRun[string](run).Get(tx, "task"); task != nil {
		return *task
	}
	return ""
}

// Given returns the values that a run's launcher gave it, by argument.
func (tx *ReadTx) Given(run string) map[string][]string {
	if given := OfRun[map[string][]string](run).Get(tx, "given"); given != nil {
		return *given
	}
	return nil
}

// MarkPrivate notes that a run has read something private. It does nothing outside a run.
func (tx *Tx) MarkPrivate(id string) {
	if run := Runs.Get(tx, id); run != nil && !run.Private {
		run.Private = true
		Runs.Put(tx, id, run)
	}
}

// StartRun stores and logs a run, and returns its token, which the ledger does not keep. vouchedBy is the issuer that proved whom it is for, or "".
func (tx *Tx) StartRun(run *Run, task string, given map[string][]string, vouchedBy string, peer request.Peer) (token string) {
	run.ID = "run_" + strings.ToLower(rand.Text()[:12])
	token = run.ID + "." + rand.Text()
	run.Token = tx.ledger.Digest("token", token)
	Runs.Put(tx, run.ID, run)
	OfRun[string](run.ID).Put(tx, "task", task)
	if len(given) > 0 {
		OfRun[map[string][]string](run.ID).Put(tx, "given", given)
	}
	record := audit.Record{
		Type: audit.RunStart, Run: run.ID, Subject: run.Subject, Purpose: run.Purpose, By: cmp.Or(run.Launcher, "admin"),
		Expires: run.Expires, Uses: int(run.ActionsLeft), Text: tx.ledger.Text(task),
	}
	if vouchedBy != "" {
		record.Detail = map[string]string{"for_verified_by": vouchedBy}
	}
	args := map[string]any{}
	if run.For != (policy.Principal{}) {
		args["for"] = run.For
	}
	if run.Allow != nil {
		args["allow"] = run.Allow
	}
	if len(given) > 0 {
		args["values"] = tx.ledger.Digest("values", given) // Like the task, they are personal.
	}
	var quoted any
	if len(args) > 0 {
		quoted = args
	}
	tx.AppendWith(peer.Stamp(record), nil, quoted)
	return token
}

// RunOf returns the unexpired run that a token is for, if that is the subject's, or nil.
func (tx *ReadTx) RunOf(token, subject string) *Run {
	id, _, _ := strings.Cut(token, ".")
	run := Runs.Get(tx, id)
	if run == nil || subtle.ConstantTimeCompare([]byte(run.Token), []byte(tx.ledger.Digest("token", token))) != 1 ||
		// guard "runs: a token is its subject's"
		run.Subject != subject || !tx.Now.Before(run.Expires) {
		return nil
	}
	return run
}

// EndRun voids what waits in a run, and erases its task, handles and trusted values. The record says who ended it, or why.
func (tx *Tx) EndRun(run *Run, record audit.Record) {
	Runs.Delete(tx, run.ID)
	tx.startVoiding(&voiding{Subject: run.Subject, Run: run.ID, Reason: reasons.RunEnded})
	record.Type, record.Run, record.Subject, record.Purpose = audit.RunEnd, run.ID, run.Subject, run.Purpose
	tx.Append(record)
}

// endExpiredRuns ends each run whose token has expired, once none of its requests waits or is running.
func (l *Ledger) endExpiredRuns(ctx context.Context) error {
	var expired []string
	err := l.Read(func(tx *ReadTx) error {
		for _, run := range Runs.All(tx) {
			if !tx.Now.Before(run.Expires) && !tx.inUse(run) {
				expired = append(expired, run.ID)
			}
		}
		return nil
	})
	for _, id := range expired {
		err = errors.Join(err, l.InSteps(ctx, func(tx *Tx) (more bool) {
			run := Runs.Get(tx, id)
			switch {
			case run == nil || tx.inUse(run):
			case tx.mayResend(run):
				return tx.eraseValuesOf(id) // A resend still needs the run's limits, but none of its personal data.
			default:
				tx.EndRun(run, audit.Record{Reason: "expired"})
			}
			return false
		}))
	}
	return err
}

func (tx *ReadTx) inUse(run *Run) bool {
	return slices.ContainsFunc([]request.Status{request.Pending, request.Approved, request.Running}, func(status request.Status) bool {
		return len(tx.Open(Filter{Run: run.ID, Status: status, Limit: 1}).Requests) > 0
	})
}

// mayResend reports whether a run has an unknown outcome that may yet be sent again.
func (tx *ReadTx) mayResend(run *Run) bool {
	return slices.ContainsFunc(tx.Open(Filter{Run: run.ID, Status: request.Unknown}).Requests, tx.MayResend)
}

// Affords reports whether the run's own limits allow an action and its amount.
func (run *Run) Affords(name string, amount action.Money) (reason reasons.Reason) {
	switch {
	case run.Only != nil && !policy.MatchAny(run.Only, name):
		return reasons.NoGrant
	case run.Ceiling.Currency == "" || amount.Minor == 0:
		return ""
	case amount.Currency != run.Ceiling.Currency || amount.Minor > run.Ceiling.Minor-run.spent(amount.Currency, policy.Scope{}).Total:
		return reasons.OverBudget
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

func (run *Run) add(more runSpend) {
	i := slices.IndexFunc(run.Spends, func(s runSpend) bool {
		return s.Currency == more.Currency && s.Action == more.Action && s.Plugin == more.Plugin
	})
	if i < 0 {
		run.Spends = append(run.Spends, more)
		return
	}
	run.Spends[i].Minor += more.Minor
}

// countInRun adds a request's money to its run's, or with a sign of -1 takes it off.
func (tx *Tx) countInRun(r *request.Request, sign int64) {
	if r.Run == "" || r.Amount.Minor == 0 && r.Draws == nil {
		return
	}
	run := Runs.Get(tx, r.Run)
	if run == nil {
		return
	}
	run.add(runSpend{action.Money{Minor: sign * r.Amount.Minor, Currency: r.Amount.Currency}, r.Action, r.Plugin})
	run.Drawn = addDraws(run.Drawn, r.Draws, sign)
	Runs.Put(tx, run.ID, run)
}

// countWaitingDraws adds what a waiting request would draw to its run's, or with a sign of -1 takes it off.
func (tx *Tx) countWaitingDraws(r *request.Request, sign int64) {
	if r.Draws == nil {
		return
	}
	if run := Runs.Get(tx, r.Run); run != nil {
		run.Awaited = addDraws(run.Awaited, r.Draws, sign)
		Runs.Put(tx, run.ID, run)
	}
}

// Committed returns what the run has drawn from each trusted amount, and what its waiting requests
// would. Without those, two requests could each be shown as covered by one total.
func (run *Run) Committed() map[string]int64 {
	return addDraws(addDraws(nil, run.Drawn, 1), run.Awaited, 1)
}

func addDraws(sums, draws map[string]int64, sign int64) map[string]int64 {
	if sums == nil {
		sums = map[string]int64{}
	}
	for source, minor := range draws {
		sums[source] += sign * minor
		if sums[source] == 0 {
			delete(sums, source)
		}
	}
	return sums
}
