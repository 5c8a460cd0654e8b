// Package secretadmin stores and deletes secrets for an administrator, and logs each change before it is made.
package secretadmin

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/host/secret"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/text/redact"
	"countersign/pkg/audit"
)

// Store is an installation's secrets, as one administrator changes them.
type Store struct {
	config *config.Config
	caller request.Peer
	warn   func(string)
	ledger *ledger.Ledger // if it is open already
}

// With returns the store for a command that has opened the ledger.
func With(c *config.Config, l *ledger.Ledger, caller request.Peer) *Store {
	return &Store{config: c, caller: caller, warn: func(string) {}, ledger: l}
}

// Open gives up root. The broker may need a secret before it can first start, so with create
// Open makes state_dir as serve would. The store calls warn when it makes a change that it could not log.
func Open(c *config.Config, caller request.Peer, create bool, warn func(string)) (*Store, error) {
	err := account.BecomeOwner(c.StateDir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
		if create {
			err = daemon.Prepare(c)
		}
	}
	if err != nil {
		return nil, err
	}
	return &Store{config: c, caller: caller, warn: warn}, nil
}

// List returns the names of the stored secrets.
func (s *Store) List() ([]secret.Ref, error) { return s.config.Secrets().List() }

// UsedByConfig reports whether the config names a secret. The broker reads those only when it starts.
func (s *Store) UsedByConfig(ref secret.Ref) bool { return s.config.Secrets().Reserves(ref) }

// Set stores a value, unless it is too long, too short to redact, or not text.
func (s *Store) Set(ref secret.Ref, value string) error {
	if len(value) > secret.MaxSize {
		return fmt.Errorf("the value has more than %d bytes, and was not stored", secret.MaxSize)
	}
	value = secret.Clean(value)
	if len(value) < redact.Shortest {
		return fmt.Errorf("the value is empty, or has under %d bytes and could not be scrubbed; it was not stored", redact.Shortest)
	}
	if strings.Contains(value, "\x00") {
		return errors.New("the value holds a NUL byte, as a file saved in UTF-16 does, and was not stored; save it as UTF-8")
	}
	if err := s.log("set", ref); err != nil {
		return err
	}
	return s.config.Secrets().Set(ref, value)
}

// Delete removes a secret, which must exist.
func (s *Store) Delete(ref secret.Ref) error {
	refs, err := s.List()
	if err != nil {
		return err
	}
	if !slices.Contains(refs, ref) {
		return fmt.Errorf("there is no secret %s; see 'countersign-broker secret list'", ref)
	}
	if err := s.log("delete", ref); err != nil {
		return err
	}
	return s.config.Secrets().Delete(ref)
}

// log records a change. A change may go unrecorded in only two cases: there is
// no ledger yet, or the secret that holds the database's address is missing or being replaced.
func (s *Store) log(change string, ref secret.Ref) error {
	err := s.append(audit.Record{Type: audit.Secret, Reason: change, Detail: map[string]string{"name": string(ref)}})
	switch {
	case err == nil, errors.Is(err, ledger.ErrNone):
		return nil
	case ref == s.config.Database, errors.Is(err, secret.ErrNotSet):
		s.warn(fmt.Sprintf("this change is not in the log, which cannot be reached without %s", s.config.Database))
		return nil
	}
	return fmt.Errorf("%s was not changed, since that cannot be logged: %w", ref, err)
}

func (s *Store) append(record audit.Record) (err error) {
	l := s.ledger
	if l == nil {
		l, err = ledger.Open(s.config.Ledger())
		if err != nil {
			return err
		}
		defer l.Close()
	}
	return l.Write(func(tx *ledger.Tx) error {
		tx.Append(s.caller.Stamp(record))
		return nil
	})
}
