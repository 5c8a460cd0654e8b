package claims

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/pkg/policy"
)

func TestEveryShippedPolicyIsFreeOfWarnings(t *testing.T) {
	checked := 0
	for _, pattern := range []string{"policy.toml", "examples/*.toml", "examples/*/*.toml", "internal/host/setup/templates/*.toml", "testdata/gate/policy.toml"} {
		paths, _ := filepath.Glob("../../" + pattern)
		for _, path := range paths {
			source, _ := config.ReadFile(path)
			if !strings.Contains(source, "\nversion = 1\n") {
				continue
			}
			// The template of init leaves these for its user.
			source = strings.NewReplacer(`account = ""`, `account = "absent"`, `phone = ""`, `phone = "+15555550100"`).Replace(source)
			source, err := policy.Include(path, source, config.FilesBeside(path))
			if err != nil {
				t.Fatal(err)
			}
			p, err := policy.Parse(path, source, policy.Elsewhere(account.Lookup))
			if err != nil {
				t.Fatal(err)
			}
			if warnings := p.Warnings(time.Now()); len(warnings) > 0 {
				t.Errorf("%q", warnings)
			}
			checked++
		}
	}
	if checked < 8 {
		t.Errorf("only %d policies were found", checked)
	}
}
