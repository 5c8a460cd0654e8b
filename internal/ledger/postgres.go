package ledger

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// In PostgreSQL every writer first locks the one head row, so writes are as
// serial as in SQLite, and the same statements and rules serve both.
var postgres = &dialect{
	begin:      `BEGIN ISOLATION LEVEL READ COMMITTED`,
	head:       postgresHead,
	lockHead:   postgresHead + ` FOR UPDATE`,
	lockSchema: `SELECT pg_advisory_xact_lock(1668248942)`,
	version:    `SELECT COALESCE(obj_description(to_regclass('head'), 'pg_class'), '0')`,
	setVersion: `COMMENT ON TABLE head IS '%d'`,
	ddl:        strings.NewReplacer("INTEGER", "BIGINT", "TEXT", `TEXT COLLATE "C"`).Replace,
}

const postgresHead = selectHead + `(extract(epoch FROM clock_timestamp()) * 1000)::bigint FROM head`

// stallLimit is how long the server lets a broker that has stopped or been cut off keep the fleet's write lock.
const stallLimit = 5 * time.Second

func openPostgres(url string) (*sql.DB, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's error can quote the password.
		return nil, errors.New("the secret that database names is not a PostgreSQL URL, such as postgres://USER:PASSWORD@HOST/NAME?sslmode=verify-full; percent-encode any punctuation in the password")
	}
	if downgrades(&config.Config) {
		return nil, errors.New("the database's URL lets TLS fall back to plain text, and whoever can alter that traffic can approve anything; add ?sslmode=verify-full")
	}
	config.ConnectTimeout = 3 * time.Second
	config.RuntimeParams["application_name"] = "countersign"
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		var sound bool
		err := conn.QueryRow(ctx, `SELECT current_setting('fsync') = 'on' AND NOT pg_is_in_recovery(),
			set_config('idle_in_transaction_session_timeout', $1, false),
			set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)`,
			stallLimit.String()).Scan(&sound, nil, nil)
		if err == nil && !sound {
			err = errors.New("the server is a replica or has fsync off, and the ledger needs a durable primary")
		}
		return err
	}))
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return db, nil
}

// downgrades reports whether another host would be tried both with TLS and without, which is PostgreSQL's default.
func downgrades(c *pgconn.Config) bool {
	var secure, open bool
	for _, try := range append(c.Fallbacks, &pgconn.FallbackConfig{Host: c.Host, TLSConfig: c.TLSConfig}) {
		if try.Host != "localhost" && !strings.HasPrefix(try.Host, "/") && !net.ParseIP(try.Host).IsLoopback() {
			secure, open = secure || try.TLSConfig != nil, open || try.TLSConfig == nil
		}
	}
	return secure && open
}

// storable replaces what PostgreSQL's text cannot hold, so that one agent's bytes cannot fail a batch of writes.
func storable(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok && (strings.Contains(text, "\x00") || !utf8.ValidString(text)) {
			args[i] = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\ufffd"), "\ufffd")
		}
	}
	return args
}
