// Package attach is the protocol by which the program that confines an agent gives its sandbox the broker's proxy.
//
// It uses two operations of the agent's socket:
//
//	op       args        reply
//	sandbox              Sandbox
//	attach   authority   an empty object
//
// After the second, the client sends one byte with the socket on which its sandbox expects a proxy. The
// broker then serves that, and sends a line with each [Event], until either side closes the connection.
package attach

import (
	"strings"

	"countersign/internal/request/wire"
	"countersign/internal/text/lazy"
)

// Sandbox is what the broker knows of the sandbox that a caller should have.
type Sandbox struct {
	Subject string   `json:"subject"`
	Root    string   `json:"root,omitempty"`   // of its workspace
	Hidden  []string `json:"hidden,omitempty"` // the broker's own files, if the caller's account could read them
	Network Network  `json:"network"`
}

// Network is what a sandbox needs in order to use the proxy. It holds no secret.
type Network struct {
	Secrets []Secret `json:"secrets,omitempty"`
	Direct  []string `json:"direct,omitempty"` // the names for loopback that no grant has, and that so mean the sandbox itself
	Roots   string   `json:"roots,omitempty"`  // in PEM, for hosts that are tunnelled
}

// Secret is a secret for which a sandbox holds a placeholder.
type Secret struct {
	Name    string   `json:"name"`
	Env     string   `json:"env,omitempty"`
	Origins []string `json:"origins"`
}

// Event is news for the program that confines an agent. One part is set.
type Event struct {
	Held string      `json:"held,omitempty"` // the id of a request that now waits for a person
	Stop *wire.Error `json:"stop,omitempty"` // why the agent must be ended
}

const before, after = "countersign-secret-", "-placeholder"

var placeholder = lazy.Regexp(before + `([A-Za-z0-9_.@-]{1,64})` + after)

// Placeholder returns what stands for a secret inside a sandbox.
func Placeholder(name string) string { return before + name + after }

// SecretIn returns the name of the first secret whose placeholder a text holds, or "".
func SecretIn(text string) string {
	if !strings.Contains(text, before) {
		return ""
	}
	if m := placeholder().FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}
