package ledger

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	_ "modernc.org/sqlite" // The driver.
)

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

func openSQLite(path string, o Options) (*sql.DB, error) {
	// Closing any descriptor of a database drops this process's locks on it, so only a new file is opened here.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && o.Create {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return nil, err
		}
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNone
	} else if err != nil {
		return nil, fmt.Errorf("%w; run this as root or as the broker's account", err)
	}
	db, err := sql.Open("sqlite", DSN(path, "rw", fmt.Sprintf("busy_timeout(%d)", o.Patience.Milliseconds()),
		"journal_mode(WAL)", "synchronous(FULL)", "fullfsync(ON)", "secure_delete(ON)", "temp_store(MEMORY)"))
	if err == nil {
		db.SetMaxOpenConns(5)
		db.SetMaxIdleConns(5)
	}
	return db, err
}

// DSN names a SQLite file, whatever characters its path holds.
func DSN(path, mode string, pragmas ...string) string {
	return (&url.URL{Scheme: "file", OmitHost: true, Path: path, RawQuery: url.Values{"mode": {mode}, "_pragma": pragmas}.Encode()}).String()
}

func (l *Ledger) migrate() error {
	var version int
	switch err := l.db.QueryRow(`PRAGMA user_version`).Scan(&version); {
	case err != nil:
		return err
	case version > len(migrations):
		return fmt.Errorf("the ledger has schema %d and this program knows %d; upgrade Countersign", version, len(migrations))
	case version == len(migrations):
		return nil
	case version == 0 && !l.options.Create:
		return ErrNone
	}
	tx, err := l.db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, step := range append(migrations[version:len(migrations):len(migrations)], fmt.Sprintf(`PRAGMA user_version = %d`, len(migrations))) {
		if _, err := tx.Exec(step); err != nil {
			return err
		}
	}
	if version == 0 {
		if _, err := tx.Exec(`INSERT INTO head VALUES ($1, $2, 0, 0, 0, 0, 0, 0)`, randomHex(8), randomHex(32)); err != nil {
			return err
		}
	}
	return tx.Commit()
}
