// Package tokenadmin issues, lists and revokes the tokens of remote callers.
package tokenadmin

import (
	"fmt"
	"time"

	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/pkg/audit"
)

// Longest is how long a token can last.
const Longest = 366 * 24 * time.Hour

// Issued is a new token.
type Issued struct {
	ledger.Token
	Text string `json:"token"`
}

// Issue makes a token for a holder that the active policy knows by one. The record says who asks.
func Issue(l *ledger.Ledger, holder string, lasts time.Duration, record audit.Record) (issued Issued, err error) {
	err = l.Write(func(tx *ledger.Tx) error {
		p, err := monitor.ParseActive(tx.Active())
		if err != nil {
			return err
		}
		if !p.TakesTokens(holder) {
			return fmt.Errorf("the active policy has no %.80s with token = true; add that, and run 'policy apply'", holder)
		}
		text, t := tx.IssueToken(holder, lasts, record)
		issued = Issued{*t, text}
		return nil
	})
	issued.Digest = ""
	return issued, err
}

// List returns the tokens that have not expired.
func List(l *ledger.Ledger) (tokens []*ledger.Token, err error) {
	tokens = []*ledger.Token{}
	err = l.Read(func(tx *ledger.ReadTx) error {
		for _, t := range ledger.Tokens.All(tx) {
			t.Digest = ""
			if tx.Now.Before(t.Expires) {
				tokens = append(tokens, t)
			}
		}
		return nil
	})
	return tokens, err
}

// Revoke ends a token. The record says who asks.
func Revoke(l *ledger.Ledger, id string, record audit.Record) error {
	return l.Write(func(tx *ledger.Tx) error {
		t := ledger.Tokens.Get(tx, id)
		if t == nil {
			return fmt.Errorf("there is no token %.14q; 'countersign-broker token list' shows those that work", id)
		}
		record.Reason = "revoked"
		tx.RevokeToken(t, record)
		return nil
	})
}
