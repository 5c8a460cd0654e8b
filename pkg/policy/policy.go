// Package policy loads a policy and decides calls against it. Deciding does no
// I/O and reads no clock.
package policy

import (
	"time"

	"countersign/internal/tomlfile"
	"countersign/pkg/action"
)

// Policy is a checked policy. It is not changed after Parse, so it may be shared.
type Policy struct {
	Subjects   map[string]*Subject
	Approvers  map[string]*Approver
	Workspaces map[string]*Workspace
	Grants     []*Grant // in the file's order
	Limits     []*Limit
	Egress     []*Egress
	Admin      *Grant // who must approve a wider policy; nil if nobody

	byUID map[uint32]*Subject
	index map[holder]*grantIndex

	file     *tomlfile.File
	sections map[string]*section // by title
	titles   []string            // in order
}

// Subject is an agent: one account.
type Subject struct {
	Name              string
	Account           string
	UID               uint32
	Purpose           string // standing
	Workspace         string
	RequestsPerMinute int64
	MaxPending        int64
}

// Approver is a person: an account and a phone.
type Approver struct {
	Name         string
	Account      string
	UID          uint32
	Phone        string // E.164
	Channel      string // sms or call
	TextsPerHour int64  // codes sent to the phone
}

// Workspace is a folder that subjects work in.
type Workspace struct {
	Name string
	Root string
}

// Unlimited is the value of a ceiling or threshold that the policy leaves out.
const Unlimited = int64(1<<63 - 1)

// Approval says when a grant needs a person.
type Approval string

// The values of Approval. Sometimes is what approve_above or unattended_per_day gives.
const (
	Always    Approval = "always"
	Sometimes Approval = "sometimes"
	Never     Approval = "never"
)

// Ceilings are the hard bounds that grants and limits share. No approval lifts them.
type Ceilings struct {
	Currency  string
	MaxAmount int64 // minor units, as are all amounts here
	PerDay    int64
	Options   Options
}

// Grant lets a subject ask for an action.
type Grant struct {
	ID        string
	Subject   string
	Purpose   string
	Action    string
	Resources []Pattern
	Ceilings
	NotAfter time.Time // zero if it never expires

	Approval         Approval
	ApproveAbove     int64
	UnattendedPerDay int64
	Approvers        []string
	Quorum           int64
	QuorumAbove      int64 // at or below it, one approver is enough
	PendingFor       time.Duration
	ReusableUses     int64 // 0 if an approval cannot be reused
	ReusableFor      time.Duration
}

// Limit narrows every grant that it matches. An empty field of its Scope matches anything.
type Limit struct {
	Scope
	Ceilings
}

// Scope selects requests, and so the spending that counts towards a budget.
type Scope struct {
	Subject   string
	Purpose   string
	Action    string
	Workspace string
}

// Egress allows destinations.
type Egress struct {
	To []Pattern
}

// Options holds the values of an action's own keys (see action.Option).
type Options struct {
	Ceilings map[string]int64
	Patterns map[string][]Pattern
	Words    map[string][]string
	Flags    map[string]bool
}

// Caller is who asks. The broker derives it from the connection, never from the message.
type Caller struct {
	Subject   string `json:"subject,omitempty"`
	Purpose   string `json:"purpose,omitempty"`
	Workspace string `json:"workspace,omitempty"`
}

// SubjectOf returns the subject that an account is, or nil.
func (p *Policy) SubjectOf(uid uint32) *Subject { return p.byUID[uid] }

// Money returns an amount of these ceilings' currency.
func (c Ceilings) Money(minor int64) action.Money {
	return action.Money{Minor: minor, Currency: c.Currency}
}
