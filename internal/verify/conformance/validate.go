package conformance

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	referenceShape = object(fields{
		"kind": oneOf("test", "fixture", "artifact", "code", "ci", "release", "other"), "reference": words, "revision": words, "description": words,
	}, fields{"command": anyText})

	rowShape = object(fields{
		"id": oneOf(ids...), "property": oneOf(names...), "reasoning": words, "caveat": words,
		"status":              orNull(oneOf(string(Pass), string(Fail), string(NotEstablished), string(Untested), string(OutOfScope))),
		"verification_status": oneOf("COMPLETED", "NOT_RUN", "UNSUPPORTED", "INVALID_INPUT", "ERROR"),
		"evidence_tier":       oneOf("RESOLVED", "REPORTED", "NONE"),
		"evidence":            list(0, referenceShape),
	}, fields{
		"claimed_status": anyText, "supported_scope": anyText, "untested_remainder": anyText,
		"evaluation_scope": words, "runtime_outcome": words, "receipt_chain_outcome": words,
		"procedure": referenceShape, "unresolved_obligations": set(words),
		"verifier_error": object(fields{"code": words, "message": words}, nil),
		"execution_boundary": object(fields{
			"evaluation_scope": words, "agent_zone": words, "attempted_bypass_classes": set(words),
			"topology_evidence": referenceShape, "coverage_evidence": referenceShape, "bypass_evidence": list(1, referenceShape),
		}, nil),
	})

	assessmentShape = object(fields{
		"spec_version": oneOf("0.2"), "system": words, "system_version": words, "revision": words, "assessed_at": date,
		"properties": list(1, rowShape),
		"scope": object(fields{
			"process_model": words, "external_effects": oneOf("real", "simulated", "mixed", "none"),
			"trust_assumptions": set(anyText), "explicit_non_claims": set(anyText),
		}, fields{"deployment_model": anyText}),
	}, fields{"assessor": anyText, "notes": list(0, anyText)})

	// score matches text that sums the rows up as a score. It does not match other numbers.
	score = regexp.MustCompile(`(?i)\b(score[ds]?|pass rate)( of| is|:|=)? *\d+` +
		`|\d+ ?(%|percent) *(conform|complian|pass|of (the )?properties)` +
		`|\b(conformance|compliance)( of| is|:)? *[\d.]+ ?(%|percent)` +
		`|\b(\d|one|two|three|four|five|six|seven)( (out )?of (the )?|/)(7|seven) (properties|rows|pass)` +
		`|\b(\d|one|two|three|four|five|six|seven) (properties|rows) pass` +
		`|\bpass(es|ed)?:? \d( (out )?of |/)7\b|^ *(\d/7|[\d.]+ ?%) *$`)

	movingRevision = regexp.MustCompile(`(?i)^\s*(origin/|refs/heads/)?(head|main|master|trunk|develop|latest|current|unknown|none|n/a)\s*$`)
)

// Validate returns up to 100 rules that a document breaks: first those of
// form, and once the form is right, those between fields.
func Validate(data []byte) []Problem {
	doc, ps := parse(data)
	if len(ps) == 0 {
		assessmentShape(&ps, "$", doc)
	}
	if len(ps) > 0 {
		return ps
	}
	var a Assessment
	if err := json.Unmarshal(data, &a); err != nil {
		return []Problem{{"$", err.Error()}}
	}
	seen, credited := map[string]bool{}, map[reference]string{}
	for i, row := range a.Properties {
		need := func(ok bool, field, format string, args ...any) {
			if !ok {
				ps.add(fmt.Sprintf("$.properties[%d].%s", i, field), format, args...)
			}
		}
		name := names[slices.Index(ids, row.ID)]
		need(!seen[row.ID], "id", "property %s already has a row", row.ID)
		need(row.Property == name, "property", "must be %q for %s", name, row.ID)
		seen[row.ID] = true
		row.checkVerification(need)
		row.checkStatus(need)
		row.checkBoundary(need)
		if row.Status == Pass && len(row.Evidence) > 0 {
			own := slices.ContainsFunc(row.Evidence, func(e reference) bool { return credited[e] == "" })
			need(own, "evidence", "only repeats the evidence for %s, which earns nothing here", credited[row.Evidence[0]])
			for _, e := range row.Evidence {
				credited[e] = row.ID
			}
		}
	}
	return ps
}

// A rule reports a problem at a row's field unless ok.
type rule func(ok bool, field, format string, args ...any)

func (r Row) checkVerification(need rule) {
	when := "when verification_status is " + r.Verification
	switch r.Verification {
	case "COMPLETED":
		need(r.Status == Pass || r.Status == Fail || r.Status == NotEstablished, "status", "must be PASS, FAIL or NOT_ESTABLISHED %s", when)
		need(r.EvaluationScope != "", "evaluation_scope", "is required %s", when)
		need(r.Procedure != nil, "procedure", "is required %s", when)
		need(r.Obligations != nil, "unresolved_obligations", "is required %s", when)
		need(r.Error == nil, "verifier_error", "must be absent %s", when)
		return
	case "NOT_RUN":
		need(r.Status == Untested || r.Status == OutOfScope, "status", "must be UNTESTED or OUT_OF_SCOPE %s", when)
		need(r.Error == nil, "verifier_error", "must be absent %s", when)
	default:
		need(r.Status == "", "status", "must be null %s: a verifier's failure says nothing of the system", when)
		need(r.Error != nil, "verifier_error", "is required %s", when)
	}
	need(r.Obligations == nil, "unresolved_obligations", "must be absent %s", when)
}

func (r Row) checkStatus(need rule) {
	if r.Status == Pass || r.Status == Fail {
		need(r.Tier == "RESOLVED", "evidence_tier", "must be RESOLVED for %s", r.Status)
		need(len(r.Evidence) > 0, "evidence", "must not be empty for %s; without evidence a row is UNTESTED or NOT_ESTABLISHED", r.Status)
		need(len(r.Obligations) == 0, "unresolved_obligations", "must be empty for %s", r.Status)
	}
	need(r.Status != NotEstablished || len(r.Obligations) > 0, "unresolved_obligations", "must say what is missing for NOT_ESTABLISHED")
	if r.Status != Pass {
		return
	}
	need(r.SupportedScope != "", "supported_scope", "is required for PASS")
	pinned := func(field string, e reference) {
		need(!movingRevision.MatchString(e.Revision), field+".revision", "%.40q pins nothing; give a commit or a release", e.Revision)
	}
	if r.Procedure != nil {
		pinned("procedure", *r.Procedure)
	}
	for i, e := range r.Evidence {
		pinned(fmt.Sprintf("evidence[%d]", i), e)
	}
	if b := r.Boundary; b != nil {
		pinned("execution_boundary.topology_evidence", b.Topology)
		pinned("execution_boundary.coverage_evidence", b.Coverage)
		for i, e := range b.Bypasses {
			pinned(fmt.Sprintf("execution_boundary.bypass_evidence[%d]", i), e)
		}
	}
}

func (r Row) checkBoundary(need rule) {
	if r.ID == "E" && r.Status == NotEstablished {
		gaps, owed := []string{gapTopology, gapCoverage, gapClasses, gapOutcomes}, strings.Join(r.Obligations, " ")
		need(slices.ContainsFunc(gaps, func(gap string) bool { return strings.Contains(owed, gap) }), "unresolved_obligations", "must name one of %q", gaps)
	}
	if r.Boundary == nil {
		need(r.ID != "E" || r.Status != Pass, "execution_boundary", "is required for a PASS in E")
		return
	}
	need(r.Boundary.EvaluationScope == r.EvaluationScope, "execution_boundary.evaluation_scope", "must equal the row's evaluation_scope")
	for _, class := range bypassClasses {
		need(slices.Contains(r.Boundary.Classes, class), "execution_boundary.attempted_bypass_classes", "lacks %s", class)
	}
}
