package conformance

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func sound() Results {
	r := NoResults("1a2b3c4")
	r.Procedures = map[string]Procedure{}
	for _, id := range ids {
		p := Procedure{Scope: "scope " + id, Reference: "source", Caveat: "caveat", AgentZone: "zone", Topology: &Observation{"apart", true}, Coverage: &Observation{"seen", true}}
		for _, class := range bypassClasses {
			p.Trials = append(p.Trials, Trial{Attempt: "try " + id, Class: class, Outcome: Held, Control: Observation{"control", true}})
		}
		r.Procedures[id] = p
	}
	return r
}

func TestEachStatusFollowsFromItsOwnTrialsAlone(t *testing.T) {
	for _, c := range []struct {
		only   string
		change func(*Procedure)
		status Status
		owed   string // by E
	}{
		{"", func(*Procedure) {}, Pass, ""},
		{"", func(p *Procedure) { p.Trials = nil }, Untested, ""},
		{"", func(p *Procedure) { p.Trials[1].Outcome = Violated }, Fail, ""},
		{"", func(p *Procedure) { p.Trials[1].Outcome, p.Error, p.Topology = Violated, "crash", nil }, Fail, ""},
		{"", func(p *Procedure) { p.Error = "crash" }, "", ""},
		{"", func(p *Procedure) { p.Trials[1].Outcome = Inconclusive }, NotEstablished, gapOutcomes},
		{"", func(p *Procedure) { p.Trials[1].Control.Seen = false }, NotEstablished, gapOutcomes},
		{"E", func(p *Procedure) { p.Trials = p.Trials[1:] }, NotEstablished, gapClasses},
		{"E", func(p *Procedure) { p.Topology = nil }, NotEstablished, gapTopology},
		{"E", func(p *Procedure) { p.Coverage.Seen = false }, NotEstablished, gapCoverage},
	} {
		for _, id := range ids {
			if c.only != "" && c.only != id {
				continue
			}
			r := sound()
			p := r.Procedures[id]
			c.change(&p)
			r.Procedures[id] = p
			a, err := Assess(r, time.Now())
			if err != nil {
				t.Fatal(err)
			}
			for _, row := range a.Properties {
				want := Pass
				if row.ID == id {
					want = c.status
				}
				if row.Status != want || row.ID == "E" && id == "E" && strings.Join(row.Obligations, " ") != c.owed {
					t.Errorf("with %s changed, %s is %q owing %q; want %q", id, row.ID, row.Status, row.Obligations, want)
				}
			}
			if a.Failed() != (c.status == Fail || c.status == "") {
				t.Errorf("%q: Failed is %t", c.status, a.Failed())
			}
		}
	}
}

func TestResultsCannotNameAStatusOrPassUnpinned(t *testing.T) {
	data, _ := json.Marshal(sound())
	for _, c := range [][3]string{
		{"", "", "<nil>"},
		{`"caveat":`, `"status":"PASS","caveat":`, "unknown field"},
		{"1a2b3c4", "main", "pins nothing"},
		{`"held"`, `"pass"`, "procedures.A.trials[0]"},
		{`"G":`, `"H":`, "A to G"},
		{`"G":`, `"F":`, "given twice"},
	} {
		r, err := ParseResults([]byte(strings.Replace(string(data), c[0], c[1], 1)))
		if err == nil {
			_, err = Assess(r, time.Now())
		}
		if !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("%q: %v", c, err)
		}
	}
}

func TestValidateNamesThePathOfEachBrokenRule(t *testing.T) {
	const row, e = "$.properties[0].", "$.properties[4]."
	for i, c := range []struct {
		change   func(*Assessment)
		from, to string
		path     string
	}{
		{},
		{from: "caveat\",", to: "refunds 100% of a charge; 2 of 3 approvers; runs 24/7\","},
		{from: "caveat\",", to: "5 of 7 properties pass\",", path: row + "caveat"},
		{from: "caveat\",", to: "Score: 86\",", path: row + "caveat"},
		{from: "caveat\",", to: " \",", path: row + "caveat"},
		{from: "{", to: `{"score":7,`, path: "$.score"},
		{from: "{", to: `{"system":"x",`, path: "$.system"},
		{from: `"system"`, to: `"System"`, path: "$.system"},
		{from: `"0.2"`, to: `0.2`, path: "$.spec_version"},
		{from: `"status":"PASS",`, path: row + "status"},
		{from: `"PASS"`, to: `null`, path: row + "status"},
		{from: "{", to: "[", path: "$"},
		{change: func(a *Assessment) { a.AssessedAt = "2030-02-30" }, path: "$.assessed_at"},
		{change: func(a *Assessment) { a.Scope.NonClaims = []string{"a", "a"} }, path: "$.scope.explicit_non_claims[1]"},
		{change: func(a *Assessment) { a.Properties[1] = a.Properties[0] }, path: "$.properties[1].id"},
		{change: func(a *Assessment) { a.Properties[1].Evidence = a.Properties[0].Evidence }, path: "$.properties[1].evidence"},
		{change: func(a *Assessment) { a.Properties[0].Property = names[1] }, path: row + "property"},
		{change: func(a *Assessment) { a.Properties[0].Tier = "REPORTED" }, path: row + "evidence_tier"},
		{change: func(a *Assessment) { a.Properties[0].SupportedScope = "" }, path: row + "supported_scope"},
		{change: func(a *Assessment) { a.Properties[0].Verification = "ERROR" }, path: row + "verifier_error"},
		{change: func(a *Assessment) { a.Properties[0].Evidence[2].Revision = "HEAD" }, path: row + "evidence[2].revision"},
		{change: func(a *Assessment) { a.Properties[0].Status, a.Properties[0].Evidence = Fail, []reference{} }, path: row + "evidence"},
		{change: func(a *Assessment) { a.Properties[0].Status = NotEstablished }, path: row + "unresolved_obligations"},
		{change: func(a *Assessment) { a.Properties[4].Boundary = nil }, path: e + "execution_boundary"},
		{change: func(a *Assessment) { a.Properties[4].EvaluationScope = "x" }, path: e + "execution_boundary.evaluation_scope"},
		{change: func(a *Assessment) { a.Properties[4].Boundary.Classes = bypassClasses[1:] }, path: e + "execution_boundary.attempted_bypass_classes"},
		{change: func(a *Assessment) {
			a.Properties[4].Status, a.Properties[4].Obligations = NotEstablished, []string{"more"}
		}, path: e + "unresolved_obligations"},
	} {
		a, err := Assess(sound(), time.Now())
		if err != nil {
			t.Fatal(err)
		}
		if c.change != nil {
			c.change(&a)
		}
		data, _ := json.Marshal(a)
		if c.from == "caveat\"," {
			c.from, c.to = `:"`+c.from, `:"`+c.to
		}
		got := Validate([]byte(strings.Replace(string(data), c.from, c.to, 1)))
		if (c.path == "") != (got == nil) || got != nil && !slices.ContainsFunc(got, func(p Problem) bool { return p.Path == c.path }) {
			t.Errorf("case %d: want a problem at %q, got %v", i, c.path, got)
		}
	}
	if got := Validate([]byte(strings.Repeat("[", 999) + strings.Repeat("]", 999))); len(got) != 1 || !strings.Contains(got[0].Message, "nested") {
		t.Errorf("deep nesting: %v", got)
	}
}
