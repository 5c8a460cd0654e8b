package ledger

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

func openPostgres(url string, o Options) (*sql.DB, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The parser's error can quote the password.
		return nil, errors.New("the secret that database names is not a PostgreSQL URL, such as postgres://USER:PASSWORD@HOST/NAME?sslmode=verify-full; percent-encode any punctuation in the password")
	}
	// guard "fleet: TLS does not fall back"
	if downgrades(&config.Config) {
		return nil, errors.New("the database's URL lets TLS fall back to plain text, and whoever can alter that traffic can approve anything; add ?sslmode=verify-full")
	}
	config.ConnectTimeout = 3 * time.Second
	config.RuntimeParams["application_name"] = "countersign"
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		var synced, replica bool
		err := conn.QueryRow(ctx, `SELECT current_setting('fsync') = 'on', pg_is_in_recovery(),
			set_config('idle_in_transaction_session_timeout', $1, false),
			set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)`,
			stallLimit.String()).Scan(&synced, &replica, nil, nil)
		switch {
		case err != nil:
			return err
		// guard "fleet: a replica is refused"
		case replica:
			return errors.New("the server is a replica, and the ledger needs a durable primary; point database at the primary")
		// guard "fleet: fsync off needs a setting"
		case !synced && !o.AllowFsyncOff:
			return errors.New("the server has fsync off, and the ledger needs a durable primary; turn fsync on, " +
				"or if its provider makes commits durable by other means, set database_allow_fsync_off = true in the config")
		}
		return nil
	}))
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	return db, nil
}

// remoteTries returns the ways in which a host other than this one would be tried.
func remoteTries(c *pgconn.Config) []*pgconn.FallbackConfig {
	tries := append([]*pgconn.FallbackConfig{{Host: c.Host, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
	return slices.DeleteFunc(tries, func(try *pgconn.FallbackConfig) bool {
		return try.Host == "localhost" || strings.HasPrefix(try.Host, "/") || net.ParseIP(try.Host).IsLoopback()
	})
}

// downgrades reports whether another host would be tried both with TLS and without, which is PostgreSQL's default.
func downgrades(c *pgconn.Config) bool {
	var secure, open bool
	for _, try := range remoteTries(c) {
		secure = secure || try.TLSConfig != nil
		open = open || try.TLSConfig == nil
	}
	return secure && open
}

// Unverified reports whether a PostgreSQL URL would let an impostor stand in for a server on another host. It dials nothing.
func Unverified(url string) bool {
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		return false // No connection is made with it.
	}
	return slices.ContainsFunc(remoteTries(config), func(try *pgconn.FallbackConfig) bool { return !verifies(try.TLSConfig) })
}

// verifies counts verify-ca only with roots of the URL's own: it checks no name, and anyone can get a public authority's certificate.
func verifies(c *tls.Config) bool {
	if c == nil {
		return false
	}
	return !c.InsecureSkipVerify || c.VerifyPeerCertificate != nil && c.RootCAs != nil
}
