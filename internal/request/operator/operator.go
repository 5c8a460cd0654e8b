// Package operator is the protocol of the operator's socket.
package operator

import (
	"context"
	"slices"
	"time"

	"countersign/internal/request"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Message is what an operator sends. The broker takes the account from the
// kernel; By only chooses among the approvers tied to that account.
//
//	op       fields                     reply
//	queue    After                      Queue
//	show     ID                         Item
//	approve  ID, By, Code or Method     client.Answer
//	send     ID, By, Channel, Uses, For Item (By may be empty: the first approver of this account who has yet to approve)
//	deny     ID, By, Note               client.Answer
//	away     By, For or Back            Away
//	settle   ID, By, Outcome            client.Answer
//	settle_all Subject, Action, By, Outcome Settled (Action may be empty: every action)
//	revoke   ID, By                     Reusable
//	kill     By, Subject, Reason        Switch
//	run.start Run                       Run, with its ID and Token
//	run.end  ID, Finished               Run
//	health                              Health
type Message struct {
	Op       string        `json:"op"`
	ID       string        `json:"id,omitempty"`
	By       string        `json:"by,omitempty"`
	Code     string        `json:"code,omitempty"`
	Method   policy.Method `json:"method,omitempty"`  // code, which is the default, or terminal
	Note     string        `json:"note,omitempty"`    // for the agent, with a denial
	Back     bool          `json:"back,omitempty"`    // the approver is no longer away
	Channel  string        `json:"channel,omitempty"` // sms or call; by default the approver's
	Uses     int           `json:"uses,omitempty"`    // with For: ask for a reusable approval
	For      time.Duration `json:"for,omitempty"`
	Outcome  string        `json:"outcome,omitempty"` // done or failed
	Subject  string        `json:"subject,omitempty"`
	Action   string        `json:"action,omitempty"`
	Reason   string        `json:"reason,omitempty"`
	Run      *Run          `json:"run,omitempty"`
	Finished bool          `json:"finished,omitempty"` // the agent has exited: its token expires, and what is pending stays
	After    int64         `json:"after,omitempty"`    // hold the reply, up to a minute, until Revision is higher
}

// Call sends a message to the broker whose public directory is dir.
func Call(ctx context.Context, dir string, m Message, reply any) error {
	return wire.Call(ctx, dir, wire.OperatorSocket, m, reply)
}

// Run is a run to start, or one that has been. Limits that are left out are the policy's, and none can be above those.
type Run struct {
	Subject  string              `json:"subject"`
	Purpose  string              `json:"purpose"`
	Task     string              `json:"task,omitempty"`
	For      policy.Principal    `json:"for,omitzero"`
	ForToken string              `json:"for_token,omitempty"` // proves who that is, in place of its provider and id
	Lasts    time.Duration       `json:"lasts,omitempty"`
	Actions  int64               `json:"actions,omitempty"`
	Only     []policy.Pattern    `json:"only,omitempty"`
	Ceiling  action.Money        `json:"ceiling,omitzero"`
	Allow    []policy.Kind       `json:"allow,omitzero"`   // decide in place of the task's words, even if there are none
	Values   map[string][]string `json:"values,omitempty"` // trace as if the task named them, for an argument or for "*"

	ID      string    `json:"id,omitempty"`
	Token   string    `json:"token,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	UID     uint32    `json:"uid,omitempty"`  // the subject's
	Root    string    `json:"root,omitempty"` // of its workspace
}

// CheckGiven returns what is wrong with the kinds and values that a launcher gives a run, or "".
func (r Run) CheckGiven() (problem string) {
	const maxValues, maxValue = 256, 1000
	count := 0
	for arg, values := range r.Values {
		count += max(len(values), 1)
		if arg == "" || len(arg) > maxValue || count > maxValues || slices.ContainsFunc(values, func(v string) bool { return v == "" || len(v) > maxValue }) {
			return "a run takes up to 256 values of 1 to 1,000 bytes, each for a named argument or for *"
		}
	}
	return policy.CheckKinds(r.Allow)
}

// Queue is what waits for the calling account.
type Queue struct {
	Revision  int64      `json:"revision"`
	You       []string   `json:"you"`      // the approvers tied to this account
	Pending   []Item     `json:"pending"`  // oldest first, without previews
	Unknown   []Item     `json:"unknown"`  // outcomes that the broker has not settled
	Reusables []Reusable `json:"scopes"`   // reusable approvals in force
	Switches  []Switch   `json:"switches"` // engaged
}

// Item is a request as an operator sees it. Its strings are raw: escape them before showing them.
type Item struct {
	ID          string          `json:"id"`
	Status      string          `json:"status"`
	Reason      string          `json:"reason"`
	Subject     string          `json:"subject"`
	Purpose     string          `json:"purpose"`
	Action      string          `json:"action"`
	Summary     string          `json:"summary"`
	Preview     []request.Field `json:"preview,omitempty"`      // the real effect, from fetched facts, and the budget left
	AgentReason string          `json:"agent_reason,omitempty"` // the agent's words, unchecked
	Created     time.Time       `json:"created"`
	Expires     time.Time       `json:"expires,omitzero"`
	Quorum      int             `json:"quorum,omitempty"`
	Approvers   []Approver      `json:"approvers,omitempty"`
	Simulated   bool            `json:"simulated,omitempty"`

	Amount action.Money `json:"amount,omitzero"`
	// These two are in Preview as well, except for the gateway.
	Untraced   []string `json:"untraced,omitempty"` // each argument and value that came from nowhere trusted
	BudgetLeft string   `json:"budget_left,omitempty"`
	// Reusable is the most that its grant lets one approval cover, if that is more than this request.
	Reusable request.Terms `json:"reusable,omitzero"`
	Outcome  string        `json:"outcome,omitempty"` // once it is no longer pending, what has become of it
}

// Approver is where one approver stands with a request.
type Approver struct {
	Name      string          `json:"name"`
	State     string          `json:"state"`                // of a code: queued, sent, lapsed, undeliverable or blocked; or else unasked, asked or approved
	Methods   []policy.Method `json:"methods,omitempty"`    // by which they may approve it; once they have, the one that they used
	TriesLeft int             `json:"tries_left,omitempty"` // when sent
	Until     time.Time       `json:"until,omitzero"`       // when sent, the code's end; when blocked, when to try again
	Terms     string          `json:"terms,omitempty"`      // when the code that is out would make a reusable approval
}

// Reusable is a reusable approval.
type Reusable struct {
	ID       string        `json:"id"` // of the request that it was given for
	Subject  string        `json:"subject"`
	Summary  string        `json:"summary"`
	By       string        `json:"by"`
	Method   policy.Method `json:"method"`
	UsesLeft int           `json:"uses_left"`
	Expires  time.Time     `json:"expires"`
}

// Away says whether an approver is to be asked.
type Away struct {
	Approver string    `json:"approver"`
	Away     bool      `json:"away"`
	Until    time.Time `json:"until,omitzero"` // zero for until further notice
}

// Settled is the reply to settle_all.
type Settled struct {
	Count int `json:"count"`
	// Skipped counts those that a provider has kept, and may yet carry out. Each of them is settled only by its id.
	Skipped int `json:"skipped"`
}

// Everyone is the subject of the switch that stops all subjects.
const Everyone = "*"

// Switch is an engaged kill switch.
type Switch struct {
	Subject string    `json:"subject"` // "*" for all
	By      string    `json:"by"`
	Reason  string    `json:"reason,omitempty"`
	Since   time.Time `json:"since"`
	Latched bool      `json:"latched,omitempty"` // on this host only, until the ledger can be written
	// Unlogged means that it stops every host of the fleet, and enters the log at the next write.
	Unlogged bool `json:"unlogged,omitempty"`
}

// Health is the broker's view of itself.
type Health struct {
	OK        bool                 `json:"ok"`
	Problems  []string             `json:"problems"`
	Warnings  []string             `json:"warnings,omitempty"` // worth knowing, though the broker can do its work
	Broker    string               `json:"broker"`
	Policy    int64                `json:"policy"`
	Records   int64                `json:"records"`
	Pending   int                  `json:"pending"`
	Running   int                  `json:"running"`
	Unknown   int                  `json:"unknown"`
	Switches  []Switch             `json:"switches"`
	Simulated bool                 `json:"simulated"`
	Observed  map[string]time.Time `json:"observed,omitempty"` // until when, by subject
}
