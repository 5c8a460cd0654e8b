// Package policy loads a policy and decides calls against it. Deciding does no
// I/O and reads no clock.
package policy

import (
	"time"

	"countersign/internal/text/service"
	"countersign/internal/text/tomlfile"
	"countersign/pkg/action"
)

// Policy is a checked policy. It is not changed after Parse, so it may be shared.
type Policy struct {
	Subjects   map[string]*Subject
	Approvers  map[string]*Approver
	Workspaces map[string]*Workspace
	Launchers  map[string]*Launcher
	Records    map[string]*Records
	Secrets    map[string]*Secret
	Grants     []*Grant // in the file's order
	Limits     []*Limit
	Egress     []*Egress
	Admin      *Grant // who must approve a wider policy; nil if nobody

	byUID         map[uint32]*Subject
	launcherByUID map[uint32]*Launcher
	remotes       map[string]*Remote
	issuers       []Issuer
	services      map[string]*service.Service
	index         map[holder]*grantIndex
	paying        []Pattern                    // the tools that move money, if any subject is observed
	standIns      map[string]map[string]*Grant // of each observed subject, by action

	values   map[string]any // as they were written
	file     *tomlfile.File
	sections map[string]*section // by title
	titles   []string            // in order
}

// Subject is an agent: one account, or one remote identity.
type Subject struct {
	Name              string
	Account           string
	UID               uint32
	Remote            *Remote // nil if it has an account
	Purpose           string  // standing
	Workspace         string
	Confined          bool // it runs only in the sandbox, which keeps it from the operator's socket
	RequestsPerMinute int64
	MaxPending        int64
	RunFor            time.Duration // the longest that one of its runs lasts
	RunActions        int64         // the most requests in one

	// Its allowances, which keep it from spending another subject's share of the broker.
	OperationsPerMinute int64         // such as status and list; each 64 KiB sent either way counts as one more
	WorkPerMinute       time.Duration // of inspecting calls that are then denied or held
	MaxUnknown          int64         // outcomes that are not settled
	MaxStored           int64         // bytes of bulky arguments and results at one time
	BytesPerDay         int64         // of all else that it causes to be stored

	ObserveUntil time.Time // see Observe; zero if it is not observed
}

// Launcher is an account or a remote identity that may start runs, and nothing else.
type Launcher struct {
	Name     string
	UID      uint32
	Remote   *Remote // nil if it has an account
	Users    *Users  // or nil
	Subjects []string
	Purposes []string
}

// Records is a table that record.read serves.
type Records struct {
	Source      string // a path, relative to the policy file that the config names; or if InDatabase, a reference to a URL
	Key         string
	Query       string
	CallingCode string // such as +1, for its phone numbers that have none
	Fields
}

// InDatabase reports whether the source is a PostgreSQL database, and not a file.
func (r *Records) InDatabase() bool { return secretRef().MatchString(r.Source) }

// Fields says what is known of a result's fields. Each is a name or a dotted path.
type Fields struct {
	Sensitive []string // reach the agent as handles, at any depth
	Trusted   []string // may be the source of an argument; from the top
	Total     string   // the trusted field that bounds amounts
	Shared    bool     // handles last for the subject, not just the run
	NamedBy   string   // the trusted field by which a task names a record, and so the values beside it
	Present   bool     // the run keeps what each record holds, so that a call may repeat it
}

// Secret is a credential that an action may use, and where it may go.
type Secret struct {
	Ref            string   // vault:NAME or keychain:NAME
	Origins        []string // net.connect puts it in Header, after Prefix
	Header, Prefix string
	Executables    []string // process.spawn puts it in Env; a sandbox with the proxy has a placeholder there
	Plugins        []string // as do these plugins
	Env            string
	OAuth          *OAuth // if set, what is stored is traded for the token that is sent
}

// OAuth says where access tokens come from.
type OAuth struct {
	TokenURL, ClientID string
	Scope, Resource    string
	Refreshes          bool // what is stored is a refresh token, and not the client's secret

	// With a refresh token:
	AuthorizeURL string // at which an administrator gets one, or ""
	ClientSecret string // a reference, or "" for a public client
}

// Workspace is a folder that subjects work in.
type Workspace struct {
	Name       string
	Root       string
	Disposable bool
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
	PerRun    int64
	Options   Options

	calls calls
}

// Grant lets a subject ask for an action.
type Grant struct {
	ID        string
	Subject   string
	Purpose   string
	Action    string
	Resources []Pattern
	Except    []Pattern
	For       map[string][]Pattern // by part of the Principal: provider, id, channel
	Ceilings
	NotAfter time.Time // zero if it never expires

	Approval         Approval
	ApproveAbove     int64
	UnattendedPerDay int64
	Approvers        []string
	Quorum           int64
	QuorumAbove      int64 // at or below it, one approver is enough
	PendingFor       time.Duration
	Methods          []Method      // narrows each approver's own; nil leaves them as they are
	AskNextAfter     time.Duration // how long those who were asked have before one more is; 0 asks all at once
	ReusableUses     int64         // 0 if an approval cannot be reused
	ReusableFor      time.Duration

	// Inside runs. Arguments are named by patterns.
	ApproveUntrusted bool      // hold, rather than deny, a call with a value that does not trace
	AsksToTrace      bool      // it sets on_untrusted, which turns tracing on for the calls that have none by default
	Bounded          []Pattern // need no trace
	FreeText         []Pattern // need none, but for the links and addresses in them
	Literals         []string  // values that trace to the policy
	TaskWords        []Pattern // in lower case; if set, the task must hold one of them, or the launcher name the action
	Kind             Kind      // if set, the launcher must allow it, or else the task ask for it
	Private          bool      // once a run has made such a call, free text goes only where its task says

	Tool *Tool // for tool.call

	table *tomlfile.Table
	line  bool // a line of [[tools]] stands for it

	lineSources map[string][]Pattern // what that says of its arguments, even outside runs
}

// Limit narrows every grant that it matches. An empty field of its Scope matches anything.
type Limit struct {
	Scope
	Ceilings
	Actions   []Pattern // if set, only these are allowed
	Resources []Pattern // likewise
}

// Scope selects requests, and so the spending that counts towards a budget.
type Scope struct {
	Subject   string
	Purpose   string
	Action    string
	Workspace string
	Plugin    string
	Run       string
}

// Egress allows destinations.
type Egress struct {
	To      []Pattern
	From    []Pattern // if set, each must also be a trusted value of one of these records or tools, which its run has read
	Release []string  // sensitive fields whose handles may be resolved for them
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
	Subject   string    `json:"subject,omitempty"`
	Purpose   string    `json:"purpose,omitempty"`
	Workspace string    `json:"workspace,omitempty"`
	Run       string    `json:"run,omitempty"`
	For       Principal `json:"for,omitzero"`
}

// Principal is whom a run is for, as its launcher asserts.
type Principal struct {
	Provider string `json:"provider"`
	ID       string `json:"id"` // stable; never a display name
	Channel  string `json:"channel,omitempty"`
}

func (p Principal) part(name string) string {
	return map[string]string{"provider": p.Provider, "id": p.ID, "channel": p.Channel}[name]
}

// LauncherOf returns the launcher that an account is, or nil.
func (p *Policy) LauncherOf(uid uint32) *Launcher { return p.launcherByUID[uid] }

// SubjectOf returns the subject that an account is, or nil.
func (p *Policy) SubjectOf(uid uint32) *Subject { return p.byUID[uid] }

// Money returns an amount of these ceilings' currency.
func (c Ceilings) Money(minor int64) action.Money {
	return action.Money{Minor: minor, Currency: c.Currency}
}
