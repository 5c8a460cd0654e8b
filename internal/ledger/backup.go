package ledger

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"countersign/internal/operator"
	"countersign/pkg/audit"
)

var errFleetBackup = errors.New("this ledger is in PostgreSQL: back it up and restore it with PostgreSQL's own tools, then run 'countersign-broker restore --in-place'")

// Own takes the lock that only one broker on a state directory can hold, until the file is closed.
func Own(stateDir string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(stateDir, "broker.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another broker is running on %s; stop it first", stateDir), f.Close())
	}
	return f, nil
}

// lockCopies takes the lock that is shared by all who have a working copy of the ledger in a state directory.
func lockCopies(stateDir string, how int) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(stateDir, "copies.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), how); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// removeAbandonedCopies removes what an interrupted backup or restore left, which retention would never reach.
func (l *Ledger) removeAbandonedCopies() error {
	lock, err := lockCopies(l.options.StateDir, syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	entries, err := os.ReadDir(l.options.StateDir)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), ".backup-") || strings.HasPrefix(e.Name(), ".restore-") {
			err = errors.Join(err, os.RemoveAll(l.path(e.Name())))
		}
	}
	return err
}

// Backup writes a consistent copy of the ledger, with the signing key in it, while the broker runs on.
// The copy is a SQLite file and then its SHA-256, since SQLite's own check does not notice a changed value.
func (l *Ledger) Backup(w io.Writer) error {
	if l.Fleet() {
		return errFleetBackup
	}
	lock, err := lockCopies(l.options.StateDir, syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer lock.Close()
	f, err := os.CreateTemp(l.options.StateDir, ".backup-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	key, err := os.ReadFile(l.path(keyFile))
	if err != nil {
		return err
	}
	if _, err := l.db.Exec(`VACUUM INTO $1`, f.Name()); err != nil {
		return err
	}
	db, err := sql.Open("sqlite", DSN(f.Name(), "rw"))
	if err != nil {
		return err
	}
	_, err = db.Exec(`CREATE TABLE backup AS SELECT $1 AS signing_key`, string(key))
	if err = errors.Join(err, db.Close()); err != nil {
		return err
	}
	sum := sha256.New()
	if _, err = io.Copy(io.MultiWriter(w, sum), f); err == nil {
		_, err = w.Write(sum.Sum(nil))
	}
	return err
}

// Restore replaces the ledger with a backup, which comes up with the switch
// engaged, nothing pending, and every budget spent. It returns the backup's last
// record, and the folder to which it moved any ledger that was there.
func Restore(o Options, backup io.Reader, by string, uid uint32) (through int64, kept string, err error) {
	if o.Database != nil {
		return 0, "", errFleetBackup
	}
	lock, err := Own(o.StateDir)
	if err != nil {
		return 0, "", err
	}
	defer lock.Close()

	// The copy is made safe before it is moved into place, so no crash can leave it running as it was.
	staged := o
	if staged.StateDir, err = os.MkdirTemp(o.StateDir, ".restore-*"); err != nil {
		return 0, "", err
	}
	defer os.RemoveAll(staged.StateDir)
	staged.PublicDir = staged.StateDir
	if err := unpack(backup, staged.StateDir); err != nil {
		return 0, "", fmt.Errorf("this is not a whole Countersign backup (%w); nothing was changed", err)
	}
	l, err := Open(staged)
	if err != nil {
		return 0, "", err
	}
	err = l.Write(func(tx *Tx) error {
		through = tx.Forked(by, uid)
		return nil
	})
	if l.Close(); err != nil {
		return 0, "", err
	}
	// For a moment there is no ledger. After a crash there, a broker would make an empty one, with full budgets.
	err = whileLatched(o.StateDir, restored(by), func() (err error) {
		kept, err = moveAside(o.StateDir)
		for _, name := range []string{keyFile, "ledger.db"} {
			if err == nil {
				err = rename(filepath.Join(staged.StateDir, name), filepath.Join(o.StateDir, name))
			}
		}
		return err
	})
	return through, kept, err
}

// Forked makes a ledger safe that has lost its latest writes, and returns its last record.
func (tx *Tx) Forked(by string, uid uint32) (through int64) {
	through, tx.frozen = tx.Seq, tx.Now.Add(Day).UnixMilli()
	tx.Append(audit.Record{Type: audit.Restore, By: by, UID: &uid, Through: through})
	for _, run := range Runs.All(tx) { // It may have been revoked since.
		tx.EndRun(run, audit.Record{Reason: "restored"})
	}
	tx.Kill(restored(by), &uid)
	// After the backup these may have been reported as failed, and then made anew.
	for _, r := range tx.Open() {
		r.Resends = math.MaxInt32
		tx.Postpone(r, r.Due)
	}
	return through
}

func restored(by string) operator.Switch {
	return operator.Switch{Subject: Everyone, By: by, Reason: "restored from a backup", Since: time.Now().UTC(), Latched: true}
}

// cutChecksum checks the SHA-256 that ends a file of this size, and removes it.
func cutChecksum(f *os.File, size int64) error {
	size = max(size-sha256.Size, 0)
	sum, want := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(sum, io.NewSectionReader(f, 0, size)); err != nil {
		return err
	}
	if _, err := f.ReadAt(want, size); err != nil || !bytes.Equal(sum.Sum(nil), want) {
		return errors.New("it does not match its checksum")
	}
	return f.Truncate(size)
}

func unpack(backup io.Reader, dir string) error {
	f, err := os.OpenFile(filepath.Join(dir, "ledger.db"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	size, err := io.Copy(f, backup)
	if err == nil {
		err = cutChecksum(f, size)
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	db, err := sql.Open("sqlite", DSN(f.Name(), "rw", "secure_delete(ON)"))
	if err != nil {
		return err
	}
	defer db.Close()
	var verdict, key string
	if err := db.QueryRow(`SELECT (SELECT * FROM pragma_integrity_check LIMIT 1), signing_key FROM backup`).Scan(&verdict, &key); err != nil {
		return err
	}
	if verdict != "ok" {
		return errors.New(verdict)
	}
	_, err = db.Exec(`DROP TABLE backup`)
	return errors.Join(err, WriteFile(filepath.Join(dir, keyFile), []byte(key), 0o600))
}

func moveAside(stateDir string) (kept string, err error) {
	for _, name := range []string{"ledger.db", "ledger.db-wal", "ledger.db-shm", keyFile} {
		if _, err := os.Stat(filepath.Join(stateDir, name)); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if kept == "" {
			if kept, err = os.MkdirTemp(stateDir, "replaced-"+strconv.FormatInt(time.Now().Unix(), 10)+"-*"); err != nil {
				return "", err
			}
		}
		if err := rename(filepath.Join(stateDir, name), filepath.Join(kept, name)); err != nil {
			return kept, err
		}
	}
	return kept, nil
}
