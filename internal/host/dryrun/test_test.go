package dryrun

import (
	"testing"

	"countersign/internal/host/policyadmin"
)

func TestLinesTraceAsTheManualSays(t *testing.T) {
	for _, path := range []string{"testdata/cases.toml", "../../../examples/assistant.test.toml"} {
		table, err := ReadTable(path)
		if err != nil {
			t.Fatal(err)
		}
		p, err := policyadmin.ParseAlone(table.Policy)
		if err != nil {
			t.Fatal(err)
		}
		outcome, err := table.Test(t.Context(), p)
		if err != nil || outcome.Calls < 9 {
			t.Fatal(outcome, err)
		}
		for _, f := range outcome.Failures {
			t.Errorf("%s: call %d of %s: want %s, got %+v", f.Where, f.Call, f.Case, f.Expected, f.Got)
		}
	}
}
