package plugin

import (
	"context"
	"fmt"
	"path/filepath"

	"countersign/internal/host/config"
	"countersign/internal/monitor/ledger"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// PackageDir returns where an imported package's code is kept.
func PackageDir(c *config.Config, name string) string {
	return filepath.Join(c.StateDir, "packages", name)
}

// Adoption is a plugin that an administrator pins, with no request.
type Adoption struct {
	Name string
	Setup
	Bound  map[string]*policy.Secret // by name, as the policy is to have them
	Values map[string]string
	Hidden []string
}

// Installed reports whether a name is taken.
func (h *Host) Installed(name string) (bool, error) {
	pin, err := h.lookup(name)
	return pin != nil, err
}

// Adopt tries a plugin, with its real secrets and its plain TCP, and returns its terms. Its error may hold the plugin's own words.
func (h *Host) Adopt(ctx context.Context, a Adoption) (Terms, error) {
	terms := Terms{Setup: a.Setup}
	terms.Secrets, terms.Data = bindings(a.Bound, a.Name), a.URL == ""
	if err := h.check(a.Name, terms.Setup, a.Bound, a.Hidden); err != nil {
		return terms, err
	}
	l := launch{hide: a.Hidden, at: slotKey{plugin: a.Name}}
	for _, b := range terms.Secrets {
		l.give(terms.Setup, a.Bound[b.Name], a.Values[b.Name])
	}
	err := h.list(ctx, &terms, l, a.Values)
	return terms, err
}

// Pin pins terms under a name that is free. The record says who does that.
func (h *Host) Pin(name string, terms Terms, record audit.Record) error {
	return h.ledger.Write(func(tx *ledger.Tx) error {
		if Pins.Get(tx, name) != nil {
			return fmt.Errorf("there is a plugin %s already", name)
		}
		record.Reason = "imported"
		put(tx, &Pin{Name: name, Terms: terms, Request: record.Reason, Since: tx.Now}, record)
		return nil
	})
}
