// Package backup copies a SQLite ledger, and puts a copy back in a state that is safe to start from.
package backup

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/keys"
	"countersign/internal/monitor/latch"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
)

var errFleetBackup = errors.New("this ledger is in PostgreSQL: back it up and restore it with PostgreSQL's own tools, then run 'countersign-broker restore --in-place'")

// Restore replaces the ledger with a backup, which comes up with the switch
// engaged, nothing pending, and every budget spent. It returns the backup's last
// record, and the folder to which it moved any ledger that was there.
func Restore(o ledger.Options, from io.Reader, by string, peer request.Peer) (through int64, kept string, err error) {
	if o.Database != nil {
		return 0, "", errFleetBackup
	}
	lock, err := ledger.Own(o.StateDir)
	if err != nil {
		return 0, "", err
	}
	defer lock.Close()

	// The copy is made safe before it is moved into place, so no crash can leave it running as it was.
	staged := o
	staged.StateDir, err = os.MkdirTemp(o.StateDir, ".restore-*")
	if err != nil {
		return 0, "", err
	}
	defer os.RemoveAll(staged.StateDir)
	staged.PublicDir = staged.StateDir
	if err := unpack(from, staged.StateDir); err != nil {
		return 0, "", fmt.Errorf("this is not a whole Countersign backup (%w); nothing was changed", err)
	}
	l, err := ledger.Open(staged)
	if err != nil {
		return 0, "", err
	}
	err = l.Write(func(tx *ledger.Tx) error {
		through = tx.Rewound(by, peer)
		return nil
	})
	l.Close()
	if err != nil {
		return 0, "", err
	}
	// For a moment there is no ledger. After a crash there, a broker would make an empty one, with full budgets.
	err = latch.While(o.StateDir, ledger.Restored(by), func() (err error) {
		kept, err = moveAside(o.StateDir)
		for _, name := range []string{keys.File, "ledger.db"} {
			if err == nil {
				err = disk.Rename(filepath.Join(staged.StateDir, name), filepath.Join(o.StateDir, name))
			}
		}
		return err
	})
	return through, kept, err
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

func unpack(from io.Reader, dir string) error {
	f, err := os.OpenFile(filepath.Join(dir, "ledger.db"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	size, err := io.Copy(f, from)
	if err == nil {
		err = cutChecksum(f, size)
	}
	err = errors.Join(err, f.Sync(), f.Close())
	if err != nil {
		return err
	}
	db, err := sql.Open("sqlite", disk.SQLiteName(f.Name(), "rw", "secure_delete(ON)"))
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
	return errors.Join(err, disk.WriteFile(filepath.Join(dir, keys.File), []byte(key), 0o600))
}

// moveAside takes the copies that upgrades kept along with the ledger, since it alone knows when to erase them.
func moveAside(stateDir string) (kept string, err error) {
	copies, err := fs.Glob(os.DirFS(stateDir), "schema-*.db")
	if err != nil {
		return "", err
	}
	for _, name := range append([]string{"ledger.db", "ledger.db-wal", "ledger.db-shm", keys.File}, copies...) {
		if _, err := os.Stat(filepath.Join(stateDir, name)); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if kept == "" {
			kept, err = os.MkdirTemp(stateDir, "replaced-"+strconv.FormatInt(time.Now().Unix(), 10)+"-*")
			if err != nil {
				return "", err
			}
		}
		if err := disk.Rename(filepath.Join(stateDir, name), filepath.Join(kept, name)); err != nil {
			return kept, err
		}
	}
	return kept, nil
}
