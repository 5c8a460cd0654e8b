package ledger

import (
	"strings"
	"time"
	"unicode/utf8"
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

const (
	postgresNow  = `(extract(epoch FROM clock_timestamp()) * 1000)::bigint`
	postgresHead = selectHead + `(SELECT count(*) FROM latch), ` + postgresNow + ` FROM head`
)

// stallLimit is how long the server lets a broker that has stopped or been cut off keep the fleet's write lock.
const stallLimit = 5 * time.Second

// storable replaces what PostgreSQL's text cannot hold, so that one agent's bytes cannot fail a batch of writes.
func storable(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok && (strings.Contains(text, "\x00") || !utf8.ValidString(text)) {
			args[i] = strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\ufffd"), "\ufffd")
		}
	}
	return args
}
