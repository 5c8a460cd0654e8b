package ledger

import "fmt"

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
	for _, m := range migrations[from:] {
		steps = append(steps, d.ddl(m.statements))
	}
	return append(steps, fmt.Sprintf(d.setVersion, len(migrations)))
}

// migration leads from one version of the schema to the next. A released one is never edited.
type migration struct {
	statements string
	changes    []string  // the tables whose rows it changes
	convert    func(*Tx) // fills in what SQL cannot, once the statements of every migration have run
}

// tables lists those of the newest schema.
var tables = []string{"head", "log", "policy", "request", "spend", "budget", "held", "item", "bulk", "part", "latch"}

// Times are Unix milliseconds, and doc, body and value columns are JSON.
var migrations = []migration{{statements: `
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
`}, {
	// Every transaction reads the head row, so renaming a column of it stops any broker that still expects schema 1.
	statements: `
	ALTER TABLE head RENAME COLUMN erased TO erased_through;
	ALTER TABLE head ADD COLUMN shown INTEGER NOT NULL DEFAULT 0;
	ALTER TABLE request ADD COLUMN asked TEXT;
	ALTER TABLE request ADD COLUMN run TEXT;
	ALTER TABLE request ADD COLUMN broker TEXT;
	ALTER TABLE request ADD COLUMN portable INTEGER;
	DROP INDEX request_open;
	DROP INDEX request_due;
	CREATE INDEX request_open ON request (status, seq) WHERE ` + isOpen + `;
	CREATE INDEX request_open_subject ON request (subject, status, seq) WHERE ` + isOpen + `;
	CREATE INDEX request_open_run ON request (run, status, seq) WHERE run IS NOT NULL AND ` + isOpen + `;
	CREATE INDEX request_due ON request (status, due) WHERE due IS NOT NULL;
	CREATE INDEX request_asked ON request (asked) WHERE asked IS NOT NULL;
	CREATE TABLE bulk (id TEXT PRIMARY KEY, subject TEXT NOT NULL, size INTEGER NOT NULL, ended INTEGER);
	CREATE INDEX bulk_ended ON bulk (ended) WHERE ended IS NOT NULL;
	CREATE TABLE part (bulk TEXT NOT NULL, n INTEGER NOT NULL, data TEXT NOT NULL, PRIMARY KEY (bulk, n));
	CREATE TABLE latch (id TEXT PRIMARY KEY, doc TEXT NOT NULL);
`,
	changes: []string{"head", "request", "spend", "item"},
	convert: (*Tx).convertToSchema2,
}}

const (
	isOpen        = `status IN ('pending', 'approved', 'running', 'unknown')`
	budgetKey     = `currency, subject, purpose, action, workspace, plugin`
	budgetColumns = `currency TEXT NOT NULL, subject TEXT NOT NULL, purpose TEXT NOT NULL, action TEXT NOT NULL,
		workspace TEXT NOT NULL, plugin TEXT NOT NULL, total INTEGER NOT NULL, unattended INTEGER NOT NULL`
)
