package main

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
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/policy"
)

// checkSources reads each table's source as the broker would. A fault in some records only is a warning.
func checkSources(ctx context.Context, c *config.Config, p *policy.Policy, warnings []string) ([]string, error) {
	if len(p.Records) > 0 {
		_ = account.BecomeOwner(c.StateDir) // Before the first start there is no owner to become.
	}
	workers := new(supervisor.Supervisor)
	defer workers.Close()
	tables := &record.Tables{Config: c, Workers: workers}
	for _, name := range slices.Sorted(maps.Keys(p.Records)) {
		if err := tables.Check(ctx, p.Records[name]); errors.Is(err, records.ErrRecord) {
			warnings = append(warnings, err.Error())
		} else if err != nil {
			return nil, fmt.Errorf("%s: records %s: %w", p.Where("records", name, "source"), name, err)
		}
	}
	return warnings, nil
}
