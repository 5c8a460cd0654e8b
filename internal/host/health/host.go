package health

import (
	"os"

	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
)

// Trouble is a check of a part that keeps its own state. Its error is a problem, and says what to do.
func Trouble(name string, trouble func() error) Check {
	return Check{Name: name, Look: func() []Finding {
		if err := trouble(); err != nil {
			return []Finding{problem("%v", err)}
		}
		return nil
	}}
}

// InPlace is a check that a path still leads to the file that it leads to now, which the broker holds open.
// The advice says what follows if it does not, and what to do.
func InPlace(path, advice string) (Check, error) {
	held, err := os.Stat(path)
	if err != nil {
		return Check{}, err
	}
	return Check{Name: path, Look: func() []Finding {
		if now, err := os.Stat(path); err != nil || !os.SameFile(held, now) {
			return []Finding{problem("%s has been removed or replaced, %s", path, advice)}
		}
		return nil
	}}, nil
}

// Database returns a warning for each way in which the config trusts its database more than it should. It connects to nothing.
func Database(c *config.Config) (found []Finding) {
	if c.Database == "" {
		return nil
	}
	if url, err := c.Credential(c.Database); err == nil && ledger.Unverified(url) {
		found = append(found, warning("the database is on another host and its certificate is NOT CHECKED, so whoever can alter that traffic can approve anything; "+
			"put sslmode=verify-full in its URL, with sslrootcert=FILE for a private authority, and restart the broker"))
	}
	if c.DatabaseAllowFsyncOff {
		found = append(found, warning("database_allow_fsync_off is set, and a server that loses commits in a crash forgets spending and the switch; "+
			"keep it only if the database's provider makes commits durable by other means"))
	}
	return found
}
