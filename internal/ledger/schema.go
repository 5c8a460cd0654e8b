package ledger

import (
	"context"
	"fmt"
	"os"
)

// dialect is all that differs between SQLite and PostgreSQL.
type dialect struct {
	head                string // reads the head row, and the server's clock
	begin, lockHead     string // start a write, and take the one lock that it needs
	lockSchema          string
	version, setVersion string
	ddl                 func(step string) string
}

// steps returns the statements that bring a schema from a version up to date.
func (d *dialect) steps(from int) (steps []string) {
	for _, step := range migrations[from:] {
		steps = append(steps, d.ddl(step))
	}
	return append(steps, fmt.Sprintf(d.setVersion, len(migrations)))
}

// migrations holds one step for each version of the schema. A released step is never edited.
// Times are Unix milliseconds, and doc, body and value columns are JSON.
var migrations = []string{`
	CREATE TABLE head (
		ledger TEXT NOT NULL, digest_key TEXT NOT NULL,
		seq INTEGER NOT NULL, revision INTEGER NOT NULL, clock INTEGER NOT NULL, policy INTEGER NOT NULL,
		erased INTEGER NOT NULL, frozen INTEGER NOT NULL
	);
	CREATE TABLE log (
		seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, tree TEXT NOT NULL, record TEXT NOT NULL, rule TEXT, args TEXT
	);
	CREATE TABLE policy (version INTEGER PRIMARY KEY, request TEXT NOT NULL, doc TEXT NOT NULL);
	CREATE TABLE request (
		seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, subject TEXT NOT NULL, status TEXT NOT NULL,
		repeat_key TEXT, digest TEXT, due INTEGER, doc TEXT NOT NULL, summary TEXT, body TEXT
	);
	CREATE INDEX request_subject ON request (subject, seq);
	CREATE INDEX request_open ON request (seq) WHERE ` + isOpen + `;
	CREATE INDEX request_due ON request (due) WHERE due IS NOT NULL;
	CREATE INDEX request_digest ON request (digest) WHERE digest IS NOT NULL;
	CREATE UNIQUE INDEX request_key ON request (repeat_key) WHERE repeat_key IS NOT NULL;
	CREATE TABLE spend (
		id TEXT PRIMARY KEY, at INTEGER NOT NULL, ` + budgetColumns + `
	);
	CREATE INDEX spend_at ON spend (at);
	CREATE TABLE budget (` + budgetColumns + `, PRIMARY KEY (` + budgetKey + `));
	CREATE TABLE held (shelf TEXT NOT NULL, id TEXT NOT NULL, at INTEGER NOT NULL, value TEXT NOT NULL, PRIMARY KEY (shelf, id));
	CREATE INDEX held_at ON held (at);
	CREATE TABLE item (kind TEXT NOT NULL, id TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, id));
`}

const (
	isOpen        = `status IN ('pending', 'approved', 'running', 'unknown')`
	budgetKey     = `currency, subject, purpose, action, workspace, plugin`
	budgetColumns = `currency TEXT NOT NULL, subject TEXT NOT NULL, purpose TEXT NOT NULL, action TEXT NOT NULL,
		workspace TEXT NOT NULL, plugin TEXT NOT NULL, total INTEGER NOT NULL, unattended INTEGER NOT NULL`
)

// upgrade creates the schema or brings it up to date, and refuses a newer one.
func (l *Ledger) upgrade(ctx context.Context) error {
	var version int
	if err := l.db.QueryRowContext(ctx, l.dialect.version).Scan(&version); err != nil || version == len(migrations) {
		return err
	}
	tx, err := l.db.BeginTx(context.Background(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if l.dialect.lockSchema != "" { // Brokers may start together.
		if _, err := tx.Exec(l.dialect.lockSchema); err != nil {
			return err
		}
	}
	switch err := tx.QueryRow(l.dialect.version).Scan(&version); {
	case err != nil:
		return err
	case version > len(migrations):
		return fmt.Errorf("the ledger has schema %d and this program knows %d; upgrade Countersign", version, len(migrations))
	case version == 0 && !l.options.Create:
		return ErrNone
	}
	for _, step := range l.dialect.steps(version) {
		if _, err := tx.Exec(step); err != nil {
			return err
		}
	}
	if version == 0 {
		if _, err := os.Stat(l.path(KeyFile)); err == nil { // A new ledger would have full budgets and no switch.
			return fmt.Errorf("there is a %s but no ledger; check database in the config, or restore a backup, or to start afresh remove that file", KeyFile)
		}
		if _, err := tx.Exec(`INSERT INTO head VALUES ($1, $2, 0, 0, 0, 0, 0, 0)`, randomHex(8), randomHex(32)); err != nil {
			return err
		}
	}
	return tx.Commit()
}
