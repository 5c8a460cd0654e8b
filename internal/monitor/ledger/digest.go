package ledger

import (
	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/audit"
)

// Digest returns a keyed digest of terms; see action.Digest.
func (l *Ledger) Digest(label string, terms ...any) string {
	return action.Digest(l.digestKey, label, terms...)
}

// Text returns what the log holds in place of free text, or nil for none.
func (l *Ledger) Text(text string) *audit.Text {
	if text == "" {
		return nil
	}
	return &audit.Text{Length: len(text), Digest: l.Digest("text", text)}
}

// Bind starts a request's fingerprint under this ledger's key.
func (l *Ledger) Bind(r *request.Request, resolved action.Resolved) request.Binding {
	return request.Bind(l.digestKey, r, resolved)
}

// Digest is Ledger.Digest.
func (tx *ReadTx) Digest(label string, terms ...any) string { return tx.ledger.Digest(label, terms...) }
