package private

import (
	"strings"
	"testing"
	"time"

	"countersign/pkg/policy"
)

func TestPresetsAreFreeOfWarnings(t *testing.T) {
	source := render(policyFile, map[string]any{"UID": 1000})
	for _, preset := range Presets {
		tables, _, err := preset.tables()
		if err != nil {
			t.Fatal(err)
		}
		source = strings.Replace(source, "[[grant]]", tables+"[[grant]]", 1)
	}
	p, err := policy.Parse("preset", source, nil)
	if err != nil {
		t.Fatal(err)
	}
	if warnings := p.Warnings(time.Now()); len(warnings) > 0 || len(p.Secrets) != len(Presets) {
		t.Errorf("%d secrets, and %q", len(p.Secrets), warnings)
	}
}
