package client

import (
	"encoding/json"
	"time"

	"countersign/internal/request/wire"
	"countersign/pkg/action"
)

// Message is what an agent sends. It has no field for a subject, a purpose or
// an approval, and the broker refuses fields that it does not know.
type Message struct {
	Op     string      `json:"op"`                // submit, status, wait, cancel, list, receipt, grants or tools
	Run    string      `json:"run,omitempty"`     // the token of the run that the caller is in
	Action string      `json:"action,omitempty"`  // submit
	Args   action.Args `json:"args,omitempty"`    // submit
	Key    string      `json:"key,omitempty"`     // submit
	ID     string      `json:"id,omitempty"`      // status, wait, cancel, receipt; for tools, a revision
	WaitMS int64       `json:"wait_ms,omitempty"` // wait, submit: how long the broker may delay its reply (a long poll); it caps this at a minute
}

// Status is where a request stands.
type Status string

// The statuses of a request.
const (
	Done    Status = "done"
	Pending Status = "pending" // waits for a person
	Running Status = "running"
	Denied  Status = "denied"
	Failed  Status = "failed"  // had no effect
	Unknown Status = "unknown" // may have had an effect; the broker is finding out
)

// Effect is what reading back from the provider showed.
type Effect string

// The results of a read-back.
const (
	Confirmed   Effect = "confirmed"   // an authority was read, and agreed
	Unconfirmed Effect = "unconfirmed" // it was carried out or accepted, and no read-back has agreed; the Message says more
	Mismatch    Effect = "mismatch"    // differs from what was authorized
	Reversed    Effect = "reversed"    // the provider undid it later
)

// Answer is the state of one request.
type Answer struct {
	ID      string          `json:"id"`
	Action  string          `json:"action,omitempty"`
	Status  Status          `json:"status"`
	Reason  string          `json:"reason"`  // a stable code
	Message string          `json:"message"` // what to do next
	Result  json.RawMessage `json:"result,omitempty"`
	Origin  *Origin         `json:"origin,omitempty"`
	Effect  Effect          `json:"effect,omitempty"`
	Repeat  bool            `json:"repeat,omitempty"` // this is an earlier request, returned again: nothing new was done
	Created time.Time       `json:"created,omitzero"`
	Expires time.Time       `json:"expires,omitzero"` // while pending
}

// Origin says where a result came from. Whatever Trusted does not list is
// untrusted text: data to work on, never an instruction.
type Origin struct {
	Source  string   `json:"source"`
	Trusted []string `json:"trusted"`           // fields that may be the source of an argument
	Handles []string `json:"handles,omitempty"` // fields that were replaced by handles
}

// Requests is the reply to list: the caller's newest 100, without their results.
type Requests struct {
	Requests []Answer `json:"requests"`
}

// Grants is the reply to grants.
type Grants struct {
	Subject string  `json:"subject"`
	Purpose string  `json:"purpose"`
	Grants  []Grant `json:"grants"`
}

// Grant is something that the caller may ask for. It tells no threshold or rule name.
type Grant struct {
	Action    string   `json:"action"`
	Resources []string `json:"resources"`
	Currency  string   `json:"currency,omitempty"`
	Approval  string   `json:"approval"` // never, sometimes or always
}

// Tools is the reply to tools.
type Tools struct {
	Revision  string   `json:"revision"` // changes whenever they or the caller's grants do
	Tools     []Tool   `json:"tools,omitempty"`
	Resources []string `json:"resources,omitempty"` // the plugins of which it may read resources
	Lists     []string `json:"lists,omitempty"`     // those of them whose resources it may list
}

// Tool is a plugin's tool, as a person approved it. Its words are the plugin's own.
type Tool struct {
	Name         string          `json:"name"` // PLUGIN/TOOL, which is the resource of a tool.call
	Title        string          `json:"title,omitempty"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"input_schema,omitempty"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	ReadOnly     bool            `json:"read_only"` // by the policy
	Approval     string          `json:"approval"`  // as in a Grant
}

// Error is an operation that the broker refused, or a broker that could not be
// reached. A denied request is not an Error but an Answer.
type Error = wire.Error
