package ledger

import (
	"crypto/rand"
	"crypto/subtle"
	"strings"
	"time"

	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// TokenPrefix starts each token that the broker issues, so that a scanner of secrets can know one.
const TokenPrefix = "cst_"

// Token is what the ledger keeps of a remote caller's token.
type Token struct {
	ID      string    `json:"id"`
	Holder  string    `json:"holder"`
	Digest  string    `json:"digest,omitempty"` // keyed
	By      string    `json:"by"`
	Issued  time.Time `json:"issued"`
	Expires time.Time `json:"expires"`
}

// Tokens holds those that have not been revoked, by id.
var Tokens = Collection[Token]("token")

// IssueToken stores and logs a token, and returns it. The record says who issues it.
func (tx *Tx) IssueToken(holder string, lasts time.Duration, record audit.Record) (text string, t *Token) {
	for _, old := range Tokens.All(tx) {
		if !tx.Now.Before(old.Expires) {
			Tokens.Delete(tx, old.ID)
		}
	}
	t = &Token{ID: TokenPrefix + strings.ToLower(rand.Text()[:10]), Holder: holder, By: record.By, Issued: tx.Now, Expires: tx.Now.Add(lasts)}
	text = t.ID + "." + rand.Text()
	t.Digest = tx.ledger.Digest("bearer", text)
	Tokens.Put(tx, t.ID, t)
	record.Reason, record.Expires = "issued", t.Expires
	tx.logToken(t, record)
	return text, t
}

// TokenOf returns the token that a text is, unless that has expired, or nil.
func (tx *ReadTx) TokenOf(text string) *Token {
	id, _, _ := strings.Cut(text, ".")
	t := Tokens.Get(tx, id)
	switch {
	// guard "remote: a token is known by its digest"
	case t == nil || subtle.ConstantTimeCompare([]byte(t.Digest), []byte(tx.ledger.Digest("bearer", text))) != 1:
		return nil
	// guard "remote: a token expires"
	case !tx.Now.Before(t.Expires):
		return nil
	}
	return t
}

// RevokeToken ends a token. The record says who did that, and why.
func (tx *Tx) RevokeToken(t *Token, record audit.Record) {
	Tokens.Delete(tx, t.ID)
	tx.logToken(t, record)
}

// RevokeOrphanTokens ends the tokens of holders that a policy does not know by one, in the transaction
// that makes it active. Left in force, one would serve whoever is next given that name.
func (tx *Tx) RevokeOrphanTokens(p *policy.Policy) {
	for _, t := range Tokens.All(tx) {
		// guard "remote: a token ends with its holder"
		if !p.TakesTokens(t.Holder) {
			tx.RevokeToken(t, audit.Record{Reason: "removed", By: "broker"})
		}
	}
}

func (tx *Tx) logToken(t *Token, record audit.Record) {
	record.Type, record.Detail = audit.Token, map[string]string{"token": t.ID, "holder": t.Holder}
	tx.Append(record)
}
