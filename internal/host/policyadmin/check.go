// Package policyadmin checks policy files against this host, and applies them.
package policyadmin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/effects/record"
	"countersign/internal/host/supervisor"
	"countersign/internal/worker/issuers"
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/policy"
)

// CheckSources reads each table's source as the broker would. It returns warnings, with one
// more for each source in which only some records are faulty. It may give up root.
func CheckSources(ctx context.Context, c *config.Config, p *policy.Policy, warnings []string) ([]string, error) {
	if len(p.Records)+len(p.Issuers()) > 0 {
		_ = account.BecomeOwner(c.StateDir) // Before the first start there is no owner to become.
	}
	for _, i := range p.Issuers() {
		if err := checkKeys(c, i); err != nil {
			return nil, fmt.Errorf("the keys of %s, in %s: %w", i.URL, i.Keys, err)
		}
	}
	if len(p.Remotes()) > 0 && c.Gateway == nil {
		warnings = append(warnings, "a subject or launcher with token or oidc comes through the gateway, and "+c.Path+" has no [gateway]")
	}
	workers := new(supervisor.Supervisor)
	defer workers.Close()
	tables := &record.Tables{Config: c, Workers: workers}
	for _, name := range slices.Sorted(maps.Keys(p.Records)) {
		err := tables.Check(ctx, p.Records[name])
		if errors.Is(err, records.ErrRecord) {
			warnings = append(warnings, err.Error())
		} else if err != nil {
			return nil, fmt.Errorf("%s: records %s: %w", p.Where("records", name, "source"), name, err)
		}
	}
	return warnings, nil
}

// ParseAlone parses a policy file without checking that this host can enforce it.
func ParseAlone(path string) (*policy.Policy, error) {
	source, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	source, err = policy.Include(path, source, config.FilesBeside(path))
	if err != nil {
		return nil, err
	}
	return policy.Parse(path, source, policy.Elsewhere(account.Lookup))
}

func checkKeys(c *config.Config, i policy.Issuer) error {
	if i.Keys == "" {
		return nil
	}
	text, err := config.ReadFile(c.BesidePolicy(i.Keys))
	if err == nil {
		_, err = issuers.ParseKeys([]byte(text))
	}
	return err
}
