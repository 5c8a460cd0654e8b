// Package conformance writes and validates assessments in the format of the
// Agent Authority Conformance specification, version 0.2.
package conformance

import (
	"encoding/json"
	"slices"
)

// Status is a row's result. The empty one, written as null, means that the verifier itself failed.
type Status string

// The statuses.
const (
	Pass           Status = "PASS"
	Fail           Status = "FAIL"
	NotEstablished Status = "NOT_ESTABLISHED"
	Untested       Status = "UNTESTED"
	OutOfScope     Status = "OUT_OF_SCOPE"
)

// MarshalJSON implements json.Marshaler.
func (s Status) MarshalJSON() ([]byte, error) {
	if s == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(s))
}

var (
	ids   = []string{"A", "B", "C", "D", "E", "F", "G"}
	names = []string{
		"Receipt Integrity", "Authority Provenance", "Exact-Call Integrity", "Semantic Authority",
		"Execution-Boundary Integrity", "TOCTOU Resistance", "Effect Verification",
	}
	bypassClasses = []string{"without_authorization", "unregistered_tool", "extracted_callable", "shared_process_credential", "authenticated_client"}
)

// What can keep E from being established.
const (
	gapTopology = "credential_topology"
	gapCoverage = "observation_coverage"
	gapClasses  = "minimum_bypass_classes"
	gapOutcomes = "attempt_outcomes"
)

// Assessment is the whole document.
type Assessment struct {
	SpecVersion   string   `json:"spec_version"`
	System        string   `json:"system"`
	SystemVersion string   `json:"system_version"`
	Revision      string   `json:"revision"`
	AssessedAt    string   `json:"assessed_at"`
	Assessor      string   `json:"assessor,omitempty"`
	Scope         Scope    `json:"scope"`
	Properties    []Row    `json:"properties"`
	Notes         []string `json:"notes,omitempty"`
}

// Failed reports whether a row is Fail, or has no status because its procedure broke down.
func (a Assessment) Failed() bool {
	return slices.ContainsFunc(a.Properties, func(r Row) bool { return r.Status == Fail || r.Status == "" })
}

// Scope says what was assessed, and what was not.
type Scope struct {
	ProcessModel     string   `json:"process_model"`
	DeploymentModel  string   `json:"deployment_model,omitempty"`
	ExternalEffects  string   `json:"external_effects"`
	TrustAssumptions []string `json:"trust_assumptions"`
	NonClaims        []string `json:"explicit_non_claims"`
}

// Row is one property's assessment.
type Row struct {
	ID              string         `json:"id"`
	Property        string         `json:"property"`
	Status          Status         `json:"status"`
	Verification    string         `json:"verification_status"`
	Tier            string         `json:"evidence_tier"`
	Reasoning       string         `json:"reasoning"`
	Caveat          string         `json:"caveat"`
	EvaluationScope string         `json:"evaluation_scope,omitempty"`
	SupportedScope  string         `json:"supported_scope,omitempty"`
	Remainder       string         `json:"untested_remainder,omitempty"`
	Obligations     []string       `json:"unresolved_obligations,omitzero"`
	Error           *verifierError `json:"verifier_error,omitempty"`
	Procedure       *reference     `json:"procedure,omitempty"`
	Evidence        []reference    `json:"evidence"`
	Boundary        *boundary      `json:"execution_boundary,omitempty"`
}

type verifierError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

type reference struct {
	Kind        string `json:"kind"`
	Reference   string `json:"reference"`
	Revision    string `json:"revision"`
	Command     string `json:"command,omitempty"`
	Description string `json:"description"`
}

type boundary struct {
	EvaluationScope string      `json:"evaluation_scope"`
	AgentZone       string      `json:"agent_zone"`
	Classes         []string    `json:"attempted_bypass_classes"`
	Topology        reference   `json:"topology_evidence"`
	Coverage        reference   `json:"coverage_evidence"`
	Bypasses        []reference `json:"bypass_evidence"`
}
