package ledger

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"countersign/internal/host/disk"

	_ "modernc.org/sqlite" // The driver.
)

var sqlite = &dialect{
	begin:      `BEGIN IMMEDIATE`,
	head:       selectHead + `0, 0 FROM head`,
	lockHead:   selectHead + `0, 0 FROM head`,
	version:    `PRAGMA user_version`,
	setVersion: `PRAGMA user_version = %d`,
	ddl:        func(step string) string { return step },
}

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
	pragmas := []string{
		fmt.Sprintf("busy_timeout(%d)", o.Patience.Milliseconds()),
		"journal_mode(WAL)", "synchronous(FULL)", "fullfsync(ON)", "secure_delete(ON)", "temp_store(MEMORY)",
	}
	if o.urgent { // Copying what others have written into the main file can wait.
		pragmas = append(pragmas, "wal_autocheckpoint(0)")
	}
	db, err := sql.Open("sqlite", disk.SQLiteName(path, "rw", pragmas...))
	if err == nil {
		db.SetMaxOpenConns(5)
		db.SetMaxIdleConns(5)
	}
	return db, err
}
