// Package plugin runs MCP servers that a person has approved, exactly as they
// were approved: in the sandbox, from a private copy, and not once their code or tools have changed.
package plugin

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"countersign/internal/monitor/ledger"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Setup is how a plugin is run.
type Setup struct {
	Dir       string    `json:"dir"`
	Argv      []string  `json:"argv"`
	Env       []string  `json:"env,omitempty"`
	Workspace string    `json:"workspace"` // none, read or write
	Secrets   []Binding `json:"secrets,omitempty"`
	Network   bool      `json:"network,omitempty"` // it has the proxy, as the grant that installed it said

	Connect []string         `json:"connect,omitempty"` // each HOST:PORT that it has plain TCP to
	Data    bool             `json:"data,omitempty"`    // it has a data folder
	Limits  map[string]int64 `json:"limits,omitempty"`  // the ceilings of that grant

	// Of a remote server, which has none of the above but secrets.
	URL       string   `json:"url,omitempty"`
	Addresses []string `json:"addresses,omitempty"` // that are not public, and that it may have
}

// limit returns one of its ceilings, or the default.
func (s Setup) limit(name string) int64 {
	if value, ok := s.Limits[name]; ok {
		return value
	}
	spec, _ := action.Lookup("plugin.install")
	return spec.Options[slices.IndexFunc(spec.Options, func(o action.Option) bool { return o.Name == name })].Default
}

// Binding is a secret that the policy gives a plugin.
type Binding struct {
	Name   string `json:"name"`
	Ref    string `json:"ref"`
	Env    string `json:"env"`
	Header string `json:"header,omitempty"` // of one that has no Env
}

// Code identifies what is executed.
type Code struct {
	Tree        string `json:"tree"` // SHA-256 over the folder's names, kinds and contents
	Files       int    `json:"files"`
	Interpreter string `json:"interpreter,omitempty"` // its real path; empty for a program in the folder
	Binary      string `json:"binary,omitempty"`      // SHA-256 of the interpreter
}

// Terms is all that an approval of a plugin binds.
type Terms struct {
	Setup
	Code  Code                       `json:"code"`
	Tools map[string]json.RawMessage `json:"tools"` // each whole definition, with sorted keys
}

// Digest is equal for equal terms.
func (t Terms) Digest() string {
	data, _ := json.Marshal(t) // Its raw parts were themselves encoded.
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// Pin is an installed plugin.
type Pin struct {
	Name string `json:"name"`
	Terms
	Request  string    `json:"request"` // that approved it
	Since    time.Time `json:"since"`
	Disabled string    `json:"disabled,omitempty"` // why, as a stable code
}

// Pins holds the installed plugins by name.
var Pins = ledger.Collection[Pin]("plugin")

// Disable stops a plugin until it is approved again, and records why. The record gives Reason and By.
func Disable(tx *ledger.Tx, pin *Pin, record audit.Record) {
	if pin.Disabled == "" {
		pin.Disabled = record.Reason
		put(tx, pin, record)
	}
}

func put(tx *ledger.Tx, pin *Pin, record audit.Record) {
	Pins.Put(tx, pin.Name, pin)
	record.Type, record.Detail = audit.Plugin, map[string]string{"plugin": pin.Name, "pin": pin.Digest(), "code": pin.Code.Tree}
	tx.Append(record)
}

// Disabled returns why each disabled plugin is so, by name.
func Disabled(tx *ledger.ReadTx) map[string]string {
	why := map[string]string{}
	for _, pin := range Pins.All(tx) {
		if pin.Disabled != "" {
			why[pin.Name] = pin.Disabled
		}
	}
	return why
}

// bindings returns those of the policy's secrets that it gives a plugin.
func bindings(secrets map[string]*policy.Secret, name string) (all []Binding) {
	for _, secret := range slices.Sorted(maps.Keys(secrets)) {
		if s := secrets[secret]; slices.Contains(s.Plugins, name) {
			b := Binding{Name: secret, Ref: s.Ref, Env: s.Env}
			if s.Env == "" {
				b.Header = s.Header
			}
			all = append(all, b)
		}
	}
	return all
}
