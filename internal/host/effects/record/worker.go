package record

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"countersign/internal/host/disk"
	"countersign/internal/host/secret"
	"countersign/internal/host/supervisor"
	"countersign/internal/worker"
	"countersign/internal/worker/confine"
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/policy"
)

// idleTimeout is how long a source's worker keeps its index without being asked.
const idleTimeout = 15 * time.Minute

// maxAttempts bounds the reads of a source whose files keep being replaced.
const maxAttempts = 3

// query calls the worker of a table's source. A worker can open only the files that it was started with,
// so if one is replaced during the call, the call is retried on a new worker.
func query[T any](t *Tables, r *policy.Records, call func(records.Remote, records.Source) (T, error)) (answer T, err error) {
	if r.InDatabase() {
		url, err := t.Config.Secrets().Read(secret.Ref(r.Source))
		if err != nil {
			return answer, err
		}
		w := t.Workers.Worker(supervisor.Spec{Setup: worker.Setup{Kind: worker.Database}, Of: r.Source, Idle: idleTimeout})
		return call(records.Remote{Worker: w}, records.Source{Path: r.Source, URL: url, Query: r.Query})
	}
	src := records.Source{Path: t.Config.Source(r), Key: r.Key, Query: r.Query}
	// guard "records: a source is none of the broker's own files"
	if t.Config.LeadsToOwnFile(src.Path) {
		return answer, fmt.Errorf("%s leads to one of the broker's own files; give the source a file of its own", src.Path)
	}
	store := records.Remote{Worker: t.Workers.Worker(supervisor.Spec{
		Setup: worker.Setup{Kind: worker.Records}, Of: src.Path, Idle: idleTimeout,
		Places: func() []confine.Place { return places(src.Path) },
	})}
	for range maxAttempts {
		before := existingFiles(src.Path)
		answer, err = call(store, src)
		if err == nil || errors.Is(err, records.ErrNotFound) || slices.EqualFunc(before, existingFiles(src.Path), os.SameFile) {
			break
		}
	}
	if err != nil && !errors.Is(err, records.ErrNotFound) && lacksSideFiles(src.Path) {
		err = fmt.Errorf("%s is in WAL mode, so even a reader needs its -wal and -shm files, and the broker cannot make them in that folder; "+
			"let its account write there, or run PRAGMA journal_mode = DELETE on the database", src.Path)
	}
	return answer, err
}

// lacksSideFiles reports whether a source is a database that cannot be read without files which are not there.
func lacksSideFiles(path string) bool {
	_, _, index := sideFiles(path)
	if _, err := os.Lstat(index); err == nil {
		return false
	}
	source := supervisor.Files(confine.ReadFile, path)
	if len(source) == 0 {
		return false
	}
	defer source[0].File.Close()
	return usesWAL(source[0].File)
}

// sideFiles returns the names of the files that SQLite keeps beside a database.
func sideFiles(path string) (journal, log, index string) {
	path = disk.Resolve(path)
	return path + "-journal", path + "-wal", path + "-shm"
}

// existingFiles returns which of a source's files exist.
func existingFiles(path string) (found []fs.FileInfo) {
	journal, log, index := sideFiles(path)
	for _, name := range []string{path, journal, log, index} {
		if info, err := os.Stat(name); err == nil {
			found = append(found, info)
		}
	}
	return found
}

// places opens a source, and what SQLite needs beside it. The folder stays closed, since it may hold anything.
func places(path string) []confine.Place {
	source := supervisor.Files(confine.ReadFile, path)
	if len(source) == 0 {
		return nil
	}
	journal, log, index := sideFiles(path)
	if usesWAL(source[0].File) {
		createLike(source[0].File, log, index)
	}
	// As in SQLite, no link to these is followed: whoever may write to the folder could point one at the broker's own files.
	// guard "records: a link beside a database opens nothing"
	side := supervisor.FilesByOwnName
	return slices.Concat(source, side(confine.ReadFile, journal, log), side(confine.WriteFile, index))
}

// usesWAL reports whether a file is a SQLite database in WAL mode.
func usesWAL(f *os.File) bool {
	const magic, versionAt, walVersion = "SQLite format 3\x00", 19, 2
	var header [versionAt + 1]byte
	_, err := f.ReadAt(header[:], 0)
	return err == nil && string(header[:len(magic)]) == magic && header[versionAt] == walVersion
}

// createLike makes the empty files that even a reader of such a database would make, with the database's mode.
// If it cannot, SQLite says what is lacking.
func createLike(database *os.File, paths ...string) {
	info, err := database.Stat()
	if err != nil {
		return
	}
	for _, path := range paths {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
		if err != nil {
			continue
		}
		_ = f.Chmod(info.Mode().Perm())
		if owner := info.Sys().(*syscall.Stat_t); os.Geteuid() == 0 {
			_ = f.Chown(int(owner.Uid), int(owner.Gid))
		}
		_ = f.Close()
	}
}
