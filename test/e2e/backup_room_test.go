//go:build linux

package e2e

import (
	"bytes"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"countersign/internal/host/disk"
	"countersign/test/testbed"
)

// mountSized puts a file system of its own on a folder.
func mountSized(b *testbed.Bed, dir string, megabytes int, owner testbed.Account) {
	b.T.Helper()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm,mode=700,uid=%d,gid=%[2]d", megabytes, owner)); err != nil {
		b.T.Skipf("cannot mount a small disk: %v", err)
	}
	b.T.Cleanup(func() { b.Must(syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

// onLedgerFile runs statements on a SQLite file, and returns the number that the last one selects.
func onLedgerFile(b *testbed.Bed, path, statements string) (n int) {
	b.T.Helper()
	db, err := sql.Open("sqlite", disk.SQLiteName(path, "rw", "journal_mode(DELETE)"))
	b.Must(err)
	defer db.Close()
	b.Must(db.QueryRow(statements).Scan(&n))
	return n
}

// addBallast makes a stopped broker's ledger larger by so many rows of a kilobyte, half of it in an index.
func addBallast(b *testbed.Bed, rows int) {
	b.T.Helper()
	onLedgerFile(b, filepath.Join(b.State, "ledger.db"), fmt.Sprintf(`CREATE TABLE ballast (text TEXT); CREATE INDEX ballast_text ON ballast (text);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) INSERT INTO ballast SELECT printf('%%0480d', i) FROM n;
		SELECT 1`, rows))
}

// peakOfBackup takes a backup as root, and returns the most memory that it held, in kilobytes.
func peakOfBackup(b *testbed.Bed, path string) (peak int) {
	b.T.Helper()
	// A child's own count starts from its parent's, so it is read from /proc while the child waits to print.
	out, in, err := os.Pipe()
	b.Must(err)
	defer out.Close()
	size, _, _ := syscall.Syscall(syscall.SYS_FCNTL, in.Fd(), syscall.F_GETPIPE_SZ, 0)
	_, err = in.Write(make([]byte, size))
	b.Must(err)
	var stderr bytes.Buffer
	cmd := b.Command(testbed.Admin, "broker", "backup", path)
	cmd.Stdout, cmd.Stderr = in, &stderr
	b.Must(errors.Join(cmd.Start(), in.Close()))
	b.Eventually("the backup is whole", func() bool {
		data, _ := os.ReadFile(path)
		body := max(len(data)-sha256.Size, 0)
		sum := sha256.Sum256(data[:body])
		return bytes.Equal(sum[:], data[body:])
	})
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	b.Must(err)
	_, after, _ := bytes.Cut(status, []byte("VmHWM:"))
	_, err = fmt.Sscan(string(after), &peak)
	b.Must(err)
	_, err = out.Read(make([]byte, size))
	if err := errors.Join(err, cmd.Wait()); err != nil {
		b.T.Fatalf("%v: %s", err, &stderr)
	}
	return peak
}

func TestBackupNeedsNoRoomOnTheStateDiskAndNoMemoryToSpeakOf(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	mountSized(b, b.State, 62, testbed.Broker)
	private := b.Mkdir("private", testbed.Admin, 0o700)
	b.Start()
	b.Refund("ch_1", "10.00").Want(0)
	small := peakOfBackup(b, filepath.Join(private, "small.db"))
	b.Stop(syscall.SIGTERM)
	const rows = 39_000
	addBallast(b, rows)
	b.Start()

	filler := filepath.Join(b.State, "filler")
	if err := os.WriteFile(filler, make([]byte, 30<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	path := filepath.Join(private, "large.db")
	large := peakOfBackup(b, path)
	info, err := os.Stat(path)
	b.Must(err)
	t.Logf("a backup of %d MB held %d MB, and that of a new ledger %d MB", info.Size()>>20, large>>10, small>>10)
	if info.Size() < 36<<20 || int64(large-small)<<10 > info.Size()/2 {
		t.Fatalf("its memory grew by %d kB, for %d bytes", large-small, info.Size())
	}
	if entries, _ := os.ReadDir(private); len(entries) != 2 || info.Mode().Perm() != 0o600 {
		t.Fatalf("it left %v, with mode %v", entries, info.Mode())
	}

	b.Must(os.Remove(filler))
	b.Stop(syscall.SIGTERM)
	b.Must(os.Remove(filepath.Join(b.State, "ledger.db")))
	restoreBackup(b, path).Want(0)
	b.Export()
	if n := onLedgerFile(b, filepath.Join(b.State, "ledger.db"), `SELECT count(*) FROM ballast INDEXED BY ballast_text`); n != rows {
		t.Fatalf("%d rows came back, of %d", n, rows)
	}
}

func TestBackupThatDoesNotFitLeavesNothingAndCanBeTriedAgain(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.People+testbed.Refunds)
	small := b.Mkdir("small", testbed.Admin, 0o700)
	mountSized(b, small, 2, testbed.Admin)
	path := filepath.Join(small, "backup.db")
	b.Run(testbed.Admin, "broker", "backup", path).Want(1, "no ledger yet")
	b.Start()
	b.Stop(syscall.SIGTERM)
	addBallast(b, 6000)
	b.Start()

	b.Run(testbed.Admin, "broker", "backup", path).Want(1, "no backup was made", "has room")
	if data, _ := os.ReadFile(path); len(data) > 0 {
		t.Fatalf("it left %d bytes", len(data))
	}
	b.Must(syscall.Mount("tmpfs", small, "tmpfs", syscall.MS_REMOUNT, "size=16m"))
	b.Run(testbed.Admin, "broker", "backup", path).Want(0)
	b.Run(testbed.Admin, "broker", "backup", path).Want(1, "name a new file")
	b.Stop(syscall.SIGTERM)
	restoreBackup(b, path).Want(0)
}
