package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/keys"
)

// oldCopy is what an upgrade kept of an earlier schema.
type oldCopy struct {
	Schema int       `json:"schema"`
	Made   time.Time `json:"made"`
	Tables []string  `json:"tables,omitempty"` // in PostgreSQL; in SQLite the copy is a file
}

var oldCopies = Collection[oldCopy]("old copy")

func (c *oldCopy) file() string { return fmt.Sprintf("schema-%d.db", c.Schema) }

// upgrade creates the schema or brings it up to date, in one transaction, and refuses a newer one.
func (l *Ledger) upgrade() error {
	version, err := l.schemaVersion()
	if err != nil || version == len(migrations) {
		return err
	}
	// With this lock no other program of this host writes or upgrades, so the copy is of the very ledger that is changed.
	lock, err := disk.Lock(l.path("write.lock"), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	version, err = l.schemaVersion()
	if err != nil || version == len(migrations) {
		return err
	}
	if version == 0 {
		return l.migrate()
	}
	// guard "upgrade: not under a broker of this host"
	if !l.options.Create { // A broker owns the state directory already.
		owned, err := Own(l.options.StateDir)
		if err != nil {
			return fmt.Errorf("the ledger has schema %d, and is upgraded only while no broker of an earlier release runs: %w", version, err)
		}
		defer owned.Close()
	}
	if l.Fleet() {
		// guard "upgrade: not under a broker of another host"
		err = l.checkNoOtherBroker()
	} else {
		// guard "upgrade: a SQLite ledger is copied first"
		err = l.copyFile(&oldCopy{Schema: version})
	}
	if err == nil {
		err = l.migrate()
	}
	if err != nil {
		return fmt.Errorf("the ledger cannot be upgraded from schema %d, and is as it was: %w", version, err)
	}
	slog.Info("the ledger is upgraded, and earlier releases can no longer open it", "from_schema", version)
	return nil
}

// schemaVersion fails if this program can neither use the schema nor upgrade it.
func (l *Ledger) schemaVersion() (int, error) {
	ctx, cancel := l.withDeadline()
	defer cancel()
	return l.scanVersion(l.db.QueryRowContext(ctx, l.dialect.version))
}

func (l *Ledger) scanVersion(row *sql.Row) (version int, err error) {
	err = row.Scan(&version)
	switch {
	case err != nil:
		return 0, err
	case version > len(migrations):
		return 0, fmt.Errorf("the ledger has schema %d and this program knows %d; upgrade Countersign", version, len(migrations))
	case version == 0 && !l.options.Create:
		return 0, ErrNone
	}
	return version, nil
}

// copyFile keeps a whole SQLite ledger as it is before an upgrade.
func (l *Ledger) copyFile(c *oldCopy) error {
	staged := l.path("." + c.file())
	if err := os.WriteFile(staged, nil, 0o600); err != nil {
		return err
	}
	defer os.Remove(staged)
	if _, err := l.db.Exec(`VACUUM INTO $1`, staged); err != nil {
		return err
	}
	f, err := os.Open(staged)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	return disk.Rename(staged, l.path(c.file()))
}

// checkNoOtherBroker refuses to change the schema under a broker of the fleet that is still beating.
func (l *Ledger) checkNoOtherBroker() error {
	self := keys.Broker(l.options.StateDir) // A host that is new to the fleet has none.
	lastBeat := func() (last time.Time, recent bool, err error) {
		ctx, cancel := l.withDeadline()
		defer cancel()
		tx := &ReadTx{ctx: ctx, ledger: l, statements: &statements{source: l.db}}
		defer tx.statements.reset()
		for id, b := range tx.beats() {
			if id != self && b.At.After(last) {
				last = b.At
			}
		}
		var now int64
		tx.one(`SELECT `+postgresNow, nil, &now)
		return last, time.UnixMilli(now).Sub(last) <= deadAfter, tx.err
	}
	first, recent, err := lastBeat()
	if err != nil || !recent {
		return err
	}
	time.Sleep(3 * BeatEvery)
	second, _, err := lastBeat()
	if err != nil || second.Equal(first) {
		return err
	}
	if version, err := l.schemaVersion(); err != nil || version == len(migrations) {
		return err // The broker that beats has just upgraded it.
	}
	return errors.New("a broker of an earlier release is still running on another host; stop every broker of the fleet, then start the new ones")
}

func (l *Ledger) migrate() error {
	sqlTx, err := l.db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = sqlTx.Rollback() }() // It fails after a commit.

	if l.Fleet() { // Brokers may start together.
		if _, err := sqlTx.Exec(l.dialect.lockSchema + `; SET LOCAL idle_in_transaction_session_timeout = 0`); err != nil {
			return err
		}
	}
	version, err := l.scanVersion(sqlTx.QueryRow(l.dialect.version))
	if err != nil || version == len(migrations) {
		return err
	}
	kept := &oldCopy{Schema: version}
	var steps []string
	// guard "upgrade: PostgreSQL's tables are copied first"
	if l.Fleet() && version > 0 {
		kept.Tables, steps = copyTables(version)
	}
	for _, step := range append(steps, l.dialect.steps(version)...) {
		if _, err := sqlTx.Exec(step); err != nil {
			return err
		}
	}
	if version == 0 {
		err = l.insertHead(sqlTx)
	} else {
		// guard "upgrade: one transaction"
		err = l.convert(sqlTx, kept)
	}
	if err != nil {
		return err
	}
	return sqlTx.Commit()
}

// copyTables returns the statements that keep each table which is about to change, and the names of the copies.
func copyTables(version int) (copies, steps []string) {
	steps = []string{`LOCK TABLE head`} // No write can come between the copies and the change.
	for _, m := range migrations[version:] {
		for _, table := range m.changes {
			name := fmt.Sprintf("schema%d_%s", version, table)
			if !slices.Contains(copies, name) {
				copies = append(copies, name)
				steps = append(steps, `CREATE TABLE `+name+` AS TABLE `+table)
			}
		}
	}
	return copies, steps
}

func (l *Ledger) insertHead(sqlTx *sql.Tx) error {
	if _, err := os.Stat(l.path(keys.File)); err == nil { // A new ledger would have full budgets and no switch.
		return fmt.Errorf("there is a %s but no ledger; check database in the config, or restore a backup, or to start afresh remove that file", keys.File)
	}
	_, err := sqlTx.Exec(`INSERT INTO head VALUES ($1, $2, 0, 0, 0, 0, 0, 0, 0)`, randomHex(8), randomHex(32))
	return err
}

func (l *Ledger) convert(sqlTx *sql.Tx, kept *oldCopy) error {
	tx := &Tx{ReadTx: l.begin(context.Background(), &statements{source: sqlTx}, l.dialect.head)}
	for _, m := range migrations[kept.Schema:] {
		m.convert(tx)
	}
	tx.saveShares()
	kept.Made = tx.Now
	oldCopies.Put(tx, strconv.Itoa(kept.Schema), kept)
	return tx.err
}

// dropOldCopies removes what upgrades kept, once all the personal data in it is past the retention.
func (l *Ledger) dropOldCopies(retention time.Duration) error {
	return l.Write(func(tx *Tx) error {
		for _, c := range oldCopies.All(tx) {
			if tx.Now.Sub(c.Made) < retention {
				continue
			}
			if err := os.Remove(l.path(c.file())); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			for _, table := range c.Tables {
				if l.Fleet() {
					tx.exec(`DROP TABLE IF EXISTS ` + table)
				}
			}
			oldCopies.Delete(tx, strconv.Itoa(c.Schema))
			slog.Info("the copy from before an upgrade is past the retention, and is removed", "schema", c.Schema)
		}
		return nil
	})
}
