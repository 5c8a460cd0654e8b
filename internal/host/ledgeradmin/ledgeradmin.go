// Package ledgeradmin opens, migrates, restores and reconciles the ledger for an administrator.
// It works on the ledger itself, not through a running broker.
package ledgeradmin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"countersign/internal/host/account"
	"countersign/internal/host/backup"
	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/reconcile"
	"countersign/internal/request"
)

// Open opens the ledger as the broker's account. It gives up root, so the
// caller must first open whatever only root can read.
func Open(c *config.Config) (*ledger.Ledger, error) {
	err := account.BecomeOwner(c.StateDir)
	if os.IsNotExist(err) {
		return nil, fmt.Errorf("%s: %w", c.StateDir, ledger.ErrNone)
	}
	if err != nil {
		return nil, err
	}
	return ledger.Open(c.Ledger())
}

// Migrate moves this host's ledger to the database that the config names.
// It returns how many records moved, and where the old ledger is kept.
func Migrate(c *config.Config) (records int64, kept string, err error) {
	if c.Ledger().Database == nil {
		return 0, "", errors.New(`the config names no database; add a line such as database = "file:postgres-url" at its top`)
	}
	if err := account.BecomeOwner(c.StateDir); err != nil {
		return 0, "", err
	}
	return ledger.MoveToDatabase(c.Ledger())
}

// Restore replaces the ledger with the backup at path. It returns the
// backup's last record, and where the earlier ledger is kept if there was one.
func Restore(c *config.Config, path, by string, caller request.Peer) (through int64, kept string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, "", err
	}
	defer f.Close()
	if err := daemon.Prepare(c); err != nil {
		return 0, "", err
	}
	return backup.Restore(c.Ledger(), f, by, caller)
}

// RestoreInPlace takes the precautions of Restore on a ledger that was restored by other means.
func RestoreInPlace(c *config.Config, by string, caller request.Peer) (through int64, err error) {
	l, err := Open(c)
	if err != nil {
		return 0, err
	}
	defer l.Close()
	err = l.Write(func(tx *ledger.Tx) error {
		through = tx.Rewound(by, caller)
		return nil
	})
	return through, err
}

// Reconcile compares the ledger's recent payments with the provider's, and logs what differs.
func Reconcile(ctx context.Context, c *config.Config, l *ledger.Ledger, since time.Duration, caller request.Peer) (reconcile.Result, error) {
	providers, err := daemon.ReadProviders(c)
	if err != nil {
		return reconcile.Result{}, err
	}
	parts, err := daemon.Assemble(c, l, providers)
	if err != nil {
		return reconcile.Result{}, err
	}
	defer parts.Close()
	m := monitor.New(c, l, parts.Outside)
	if err := m.Refresh(); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Run(ctx, l, parts.Effects, m.Policy(), since, caller)
}
