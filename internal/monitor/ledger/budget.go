package ledger

import (
	"fmt"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/budget"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// A spend row is one claim's money, which counts until a day after its time. A budget row is the sum of the spend rows
// with its key, so checking a budget costs the same however busy the day was.
type spend struct {
	currency string
	policy.Scope
	policy.Spent
}

const spendColumns = budgetKey + `, total, unattended`

func (s *spend) fields() []any {
	return []any{&s.currency, &s.Subject, &s.Purpose, &s.Action, &s.Workspace, &s.Plugin, &s.Total, &s.Unattended}
}

// Frozen reports whether budgets count as spent, as they do after a restore until reconciling or a day has passed.
func (tx *ReadTx) Frozen() bool { return tx.Now.UnixMilli() < tx.frozen }

// Thaw ends Frozen.
func (tx *Tx) Thaw() { tx.frozen = 0 }

// Spent returns what a scope has spent in the last day.
func (tx *ReadTx) Spent(currency string, scope policy.Scope) policy.Spent {
	if tx.Frozen() {
		return policy.Spent{Total: policy.Unlimited, Unattended: policy.Unlimited}
	}
	if scope.Run != "" {
		return Runs.Get(tx, scope.Run).spent(currency, scope)
	}
	const sums = `SELECT COALESCE(SUM(total), 0), COALESCE(SUM(unattended), 0) FROM `
	where := ` WHERE currency = $1 AND subject IN ($2, '*')`
	if scope.Subject == "" {
		where = ` WHERE currency = $1 AND $2 = ''`
	}
	where += ` AND ($3 = '' OR purpose IN ($3, '*')) AND ($4 = '' OR action = $4) AND ($5 = '' OR workspace IN ($5, '*'))
		AND ($6 = '' OR plugin = $6)`
	args := []any{currency, scope.Subject, scope.Purpose, scope.Action, scope.Workspace, scope.Plugin}
	var all, lapsed policy.Spent
	// One statement, so that a reader cannot see the two tables at different moments.
	tx.one(`SELECT * FROM (`+sums+`budget`+where+`) AS a, (`+sums+`spend`+where+` AND at <= $7) AS b`,
		append(args, tx.Now.Add(-budget.Day).UnixMilli()), &all.Total, &all.Unattended, &lapsed.Total, &lapsed.Unattended)
	return policy.Spent{Total: all.Total - lapsed.Total, Unattended: all.Unattended - lapsed.Unattended}
}

// Reserve counts a request's money from now. It stays counted unless the request fails.
func (tx *Tx) Reserve(r *request.Request, unattended bool) {
	s := spend{r.Amount.Currency, r.Scope(r.Action, action.Resolved{Plugin: r.Plugin}), policy.Spent{Total: r.Amount.Minor}}
	if unattended {
		s.Unattended = s.Total
	}
	tx.reserve(r.ID, tx.Now, s)
	tx.countInRun(r, 1)
}

// CountCall counts a claimed call, for a day and for its run, whatever becomes of it.
func (tx *Tx) CountCall(r *request.Request, counts []policy.Count, unattended bool) {
	for i, c := range counts {
		s := spend{c.Counter, c.Scope, policy.Spent{Total: 1}}
		if unattended {
			s.Unattended = 1
		}
		tx.reserve(fmt.Sprint(r.ID, " call ", i), tx.Now, s)
		if run := Runs.Get(tx, r.Run); run != nil {
			run.add(runSpend{action.Money{Minor: 1, Currency: c.Counter}, c.Action, c.Plugin})
			Runs.Put(tx, run.ID, run)
		}
	}
}

// recountMoney applies the rule of package budget to a claimed request that has just moved.
func (tx *Tx) recountMoney(r *request.Request, from request.Status) {
	if r.Status.Refused() {
		tx.forget(`id = $1`, r.ID)
		tx.countInRun(r, -1)
		return
	}
	was := budget.Claimed(r.Claimed)
	span := was.After(from, r.Status, tx.Now)
	if span != was || from == request.Unknown { // In that case the row holds Forever, and not what the claim gave it.
		tx.exec(`UPDATE spend SET at = $2 WHERE id = $1`, r.ID, span.Until-budget.Day.Milliseconds())
	}
}

// ReserveUnowned counts money that moved at the provider under a request that
// the ledger has lost. Its owner is unknown, so it counts against everyone.
func (tx *Tx) ReserveUnowned(ref, name string, amount action.Money, at time.Time) {
	scope := policy.Scope{Subject: Everyone, Purpose: Everyone, Action: name, Workspace: Everyone}
	tx.reserve(ref, at, spend{amount.Currency, scope, policy.Spent{Total: amount.Minor, Unattended: amount.Minor}})
}

func (tx *Tx) reserve(id string, at time.Time, s spend) {
	const insert = `INSERT INTO spend (` + spendColumns + `, id, at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING`
	if s.Total <= 0 {
		return
	}
	inserted := tx.exec(insert, append(s.fields(), id, at.UnixMilli())...)
	if inserted > 0 {
		tx.count(s)
	}
}

func (tx *Tx) count(s spend) {
	tx.exec(`INSERT INTO budget (`+spendColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (`+budgetKey+`)
		DO UPDATE SET total = budget.total + excluded.total, unattended = budget.unattended + excluded.unattended`, s.fields()...)
}

// dropOldSpending drops some of the spending that is over a day old, which keeps Spent quick. It reports whether there may be more.
func (tx *Tx) dropOldSpending() (more bool) {
	through := tx.Now.Add(-budget.Day).UnixMilli()
	more = tx.one(`SELECT at FROM spend WHERE at <= $1 ORDER BY at LIMIT 1 OFFSET 200`, []any{through}, &through)
	tx.forget(`at <= $1`, through)
	return more
}

func (tx *Tx) forget(where string, arg any) {
	var s spend
	var sums []spend
	tx.each(`SELECT `+budgetKey+`, -SUM(total), -SUM(unattended) FROM spend WHERE `+where+` GROUP BY `+budgetKey, []any{arg},
		func() { sums = append(sums, s) }, s.fields()...)
	for _, sum := range sums {
		tx.count(sum)
	}
	if len(sums) > 0 {
		tx.exec(`DELETE FROM spend WHERE `+where, arg)
	}
}
