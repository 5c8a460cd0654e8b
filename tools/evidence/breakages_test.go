package main

import (
	"strings"
	"testing"
)

func TestEveryBreakageStillApplies(t *testing.T) {
	for _, b := range breakages {
		if b.policy && !strings.Contains(policy, b.from) {
			t.Errorf("%s: the policy has no %s", b.name, b.from)
		}
		if !b.editsSource() {
			continue
		}
		if _, err := b.source("../..", t.TempDir()); err != nil {
			t.Errorf("%s: %v", b.name, err)
		}
	}
}
