package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

// Opening dials nothing, so the URLs are only parsed.
func TestTLSToAnotherHostCannotFallBack(t *testing.T) {
	for url, want := range map[string]bool{
		"postgres://u@db.invalid/x":                     true,
		"postgres://u@db.invalid/x?sslmode=allow":       true,
		"postgres://u@127.0.0.1,db.invalid/x":           true,
		"postgres://u@db.invalid/x?sslmode=verify-full": false,
		"postgres://u@db.invalid/x?sslmode=disable":     false,
		"postgres://u@127.0.0.1/x":                      false,
		"postgres://u@localhost/x":                      false,
		"postgres:///x?host=/var/run/postgresql":        false,
	} {
		db, err := openPostgres(url, Options{})
		if err == nil {
			must(t, db.Close())
		}
		if (err != nil) != want || want && !strings.Contains(err.Error(), "fall back") {
			t.Errorf("%s: want %v (%v)", url, want, err)
		}
	}
}

func TestAgentsAreNotToldWhereTheDatabaseIs(t *testing.T) {
	reset := &net.OpError{Op: "read", Net: "tcp", Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 9), Port: 5432}, Err: errors.New("reset")}
	if text := (&Ledger{dialect: postgres}).failure(fmt.Errorf("receive: %w", reset)).Error(); strings.Contains(text, "127.0.0.9") || !strings.Contains(text, "no connection") {
		t.Fatal(text)
	}
}

func TestFleetKeepsTheDatabasesTime(t *testing.T) {
	o, _ := fresh(t)
	o.Clock = nil
	l := open(t, o)
	want := time.Now()
	if l.Fleet() { // A function earlier on the search path stands in for a server whose clock differs from this host's.
		want = want.Add(48 * time.Hour)
		url, _ := o.Database()
		db, err := sql.Open("pgx", url)
		if err == nil {
			defer db.Close()
			_, err = db.ExecContext(context.Background(), `CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz AS 'SELECT now() + make_interval(hours => 48)' LANGUAGE sql`)
		}
		if err != nil {
			t.Fatal(err)
		}
		o.Database = func() (string, error) { return url + "&search_path=public,pg_catalog", nil }
		l = open(t, o)
	}
	err := l.Read(func(tx *ReadTx) error {
		if off := tx.Now.Sub(want).Abs(); off > time.Hour {
			t.Errorf("the ledger's time is off by %s", off)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestCheckpointGivesUpOnADatabaseThatHangs(t *testing.T) {
	o, _ := fresh(t)
	l := open(t, o)
	if _, _, err := l.Checkpoint(); err != nil {
		t.Fatal(err)
	}
	if !l.Fleet() {
		return
	}
	blocker, err := l.db.Begin()
	if err == nil {
		defer func() { _ = blocker.Rollback() }()
		_, err = blocker.Exec(`SET LOCAL idle_in_transaction_session_timeout = '1min'; LOCK TABLE head`)
	}
	if err != nil {
		t.Fatal(err)
	}
	l.options.Patience = time.Second
	if _, _, err := l.Checkpoint(); err == nil {
		t.Fatal("it waited until the lock was gone")
	}
}
