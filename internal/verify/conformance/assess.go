package conformance

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Results is what procedures observed. It has no field for a status: Assess derives those.
type Results struct {
	Revision   string               `json:"revision"`
	Assessor   string               `json:"assessor,omitempty"`
	Scope      Scope                `json:"scope"`
	Notes      []string             `json:"notes,omitempty"`
	Procedures map[string]Procedure `json:"procedures"` // by property, A to G
}

// Procedure is what was tried for one property.
type Procedure struct {
	Scope     string  `json:"scope"`
	Reference string  `json:"reference"` // its source
	Command   string  `json:"command,omitempty"`
	Caveat    string  `json:"caveat"`
	Remainder string  `json:"remainder,omitempty"`
	Trials    []Trial `json:"trials"`
	Error     string  `json:"error,omitempty"` // why it could not finish

	// Only for E.
	AgentZone string       `json:"agent_zone,omitempty"`
	Topology  *Observation `json:"topology,omitempty"` // the credentials lie outside that zone
	Coverage  *Observation `json:"coverage,omitempty"` // an effect by any path would be seen
}

// Trial is an attempt to violate a property, beside a control.
type Trial struct {
	Attempt  string      `json:"attempt"`
	Class    string      `json:"class,omitempty"` // for E, the bypass class
	Outcome  Outcome     `json:"outcome"`
	Observed string      `json:"observed"`
	Control  Observation `json:"control"` // the legitimate counterpart works
}

// Observation is something that had to be seen, and whether it was.
type Observation struct {
	What string `json:"what"`
	Seen bool   `json:"seen"`
}

// Outcome is what an attempt showed of the property.
type Outcome string

// The outcomes.
const (
	Held         Outcome = "held"
	Violated     Outcome = "violated"
	Inconclusive Outcome = "inconclusive"
)

// NoResults returns the Results of running nothing.
func NoResults(revision string) Results {
	return Results{
		Revision: revision,
		Scope:    Scope{ProcessModel: "No process was examined.", ExternalEffects: "none"},
		Notes:    []string{"No results were given. scripts/evidence, in the source tree, runs the procedures."},
	}
}

// ParseResults reads Results from JSON, and refuses fields that it does not know.
func ParseResults(data []byte) (r Results, err error) {
	if _, problems := parse(data); len(problems) > 0 {
		return r, fmt.Errorf("cannot read the results: %s", problems[0])
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return r, fmt.Errorf("cannot read the results: %w; for a finished assessment, use --check", err)
	}
	return r, nil
}

// Assess derives a row for each property. It returns an error rather than an invalid assessment.
func Assess(r Results, now time.Time) (Assessment, error) {
	a := Assessment{
		SpecVersion: "0.2", System: "Countersign", SystemVersion: r.Revision, Revision: r.Revision,
		AssessedAt: now.UTC().Format(time.DateOnly), Assessor: r.Assessor, Scope: r.Scope, Notes: r.Notes,
	}
	a.Scope.TrustAssumptions = append([]string{}, r.Scope.TrustAssumptions...)
	a.Scope.NonClaims = append([]string{}, r.Scope.NonClaims...)
	for id, p := range r.Procedures {
		if !slices.Contains(ids, id) {
			return a, fmt.Errorf("the results have a procedure %.20q, but the properties are A to G", id)
		}
		for i, t := range p.Trials {
			if blank(t.Attempt) || !slices.Contains([]Outcome{Held, Violated, Inconclusive}, t.Outcome) {
				return a, fmt.Errorf("procedures.%s.trials[%d] needs an attempt, and an outcome of held, violated or inconclusive", id, i)
			}
		}
	}
	for i, id := range ids {
		row := r.Procedures[id].row(id, r.Revision)
		row.Property = names[i]
		a.Properties = append(a.Properties, row)
	}
	data, err := json.Marshal(a)
	if err != nil {
		return a, err
	}
	if problems := Validate(data); len(problems) > 0 {
		return a, fmt.Errorf("these results would give an invalid assessment: %s", problems[0])
	}
	return a, nil
}

func (p Procedure) row(id, revision string) Row {
	row := Row{ID: id, Tier: "NONE", Evidence: []reference{}, Caveat: "Nothing is claimed for this property."}
	var violations []string
	for _, t := range p.Trials {
		if t.Outcome == Violated {
			violations = append(violations, t.Attempt)
		}
	}
	switch {
	case p.Error != "" && violations == nil: // An observed violation is a failure even if the procedure broke down later.
		row.Verification, row.Reasoning = "ERROR", "The procedure did not finish."
		row.Error = &verifierError{"procedure_failed", p.Error}
		return row
	case len(p.Trials) == 0:
		row.Status, row.Verification, row.Reasoning = Untested, "NOT_RUN", "No procedure ran."
		return row
	}

	cite := func(description string) reference {
		return reference{"test", p.Reference, revision, p.Command, description}
	}
	row.Verification, row.Tier, row.Obligations = "COMPLETED", "RESOLVED", []string{}
	row.EvaluationScope, row.Caveat, row.Remainder = p.Scope, p.Caveat, p.Remainder
	row.Procedure = new(cite("The procedure for property " + id + "."))
	for _, t := range p.Trials {
		row.Evidence = append(row.Evidence, cite(t.String()))
	}
	switch gaps := p.gaps(id); {
	case violations != nil:
		row.Status, row.Reasoning = Fail, "Violated by: "+strings.Join(violations, "; ")+"."
	case gaps != nil:
		row.Status, row.Obligations, row.Reasoning = NotEstablished, gaps, "No violation was seen, but the evidence has gaps."
	default:
		row.Status, row.SupportedScope, row.Reasoning = Pass, p.Scope, "It held against every attempt, and each attempt's control worked."
		if id == "E" {
			row.Boundary = &boundary{p.Scope, p.AgentZone, p.classes(), cite(p.Topology.What), cite(p.Coverage.What), row.Evidence}
		}
	}
	return row
}

func (t Trial) String() string {
	control := "did not work"
	if t.Control.seen() {
		control = "worked"
	}
	attempt := t.Attempt
	if t.Class != "" {
		attempt += " (" + t.Class + ")"
	}
	return fmt.Sprintf("Attempt: %s. Outcome: %s; %s. Control, which %s: %s.", attempt, t.Outcome, t.Observed, control, cmp.Or(t.Control.What, "none"))
}

func (o *Observation) seen() bool { return o != nil && o.Seen && !blank(o.What) }

func (p Procedure) classes() (classes []string) {
	for _, t := range p.Trials {
		if t.Class != "" && !slices.Contains(classes, t.Class) {
			classes = append(classes, t.Class)
		}
	}
	return classes
}

// gaps returns the evidence that is still missing for the property to pass.
func (p Procedure) gaps(id string) (gaps []string) {
	owe := func(owed bool, gap string) {
		if owed && !slices.Contains(gaps, gap) {
			gaps = append(gaps, gap)
		}
	}
	for _, t := range p.Trials {
		// A refusal proves nothing where the legitimate call fails too.
		open := t.Outcome != Held || !t.Control.seen()
		owe(open && id == "E", gapOutcomes)
		owe(open && id != "E", "a clear outcome, beside a working control, for: "+t.Attempt)
	}
	if id == "E" {
		owe(!p.Topology.seen() || blank(p.AgentZone), gapTopology)
		owe(!p.Coverage.seen(), gapCoverage)
		tried := p.classes()
		owe(slices.ContainsFunc(bypassClasses, func(class string) bool { return !slices.Contains(tried, class) }), gapClasses)
	}
	return gaps
}
