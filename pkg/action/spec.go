// Package action describes what an agent can ask for: one table of actions and
// their arguments, exact money, and the canonical form of a call. The flags,
// the help and the policy's vocabulary all come from the table.
package action

import "slices"

// Spec is one row of the table of actions.
type Spec struct {
	Name    string
	Summary string
	Example string // the flags of a typical call
	Args    []Arg
	Options []Option // keys that only this action's grants take

	Read       bool // changes nothing, so it needs no approval unless its grant says so
	Money      bool // moves money: its grant names a currency
	Merge      bool // a repeat without a key returns the earlier request
	Idempotent bool // may be sent again after a lost reply
	Egress     bool // each destination must match an [[egress]]
	Workspace  bool // works in the subject's workspace
	Scratch    bool // needs no approval in a disposable workspace, unless its grant says so
	Attended   bool // always needs a person, whatever its grant says
	Named      bool // its grant must name a resource
	Priced     bool // may move money: its grant names a currency if it does
	Portable   bool // needs nothing of the host that took it, so any broker of a fleet can see it through
	Implied    bool // never asked for by itself, but needed by other calls
	Admin      bool // made by an administrator's command; never granted to a subject
	NoReadBack bool // has no authority to read, so it is never confirmed, whatever release 1 stored
	Sandboxed  bool // starts a program, always in a sandbox
	Tool       bool // calls a tool, so its grant can describe the tool's arguments and result
	Record     bool // its resource is TABLE/KEY, for a table under [records]
	URL        bool // its resource is a URL, which needs an [[egress]] only if handles are released to it
	Income     bool // most such payments at the provider are the account's ordinary sales, and not the broker's

	// Observed, if set, lets an observed subject's calls go ahead. It holds the keys of the grant that stands in where none matches.
	Observed map[string]any

	// Providers lists the outside services that can carry it out, of which the broker needs one. Most actions need none.
	Providers []Provider
	// CheckResource, if set, says what is wrong with a pattern in a grant's resource, or returns "".
	CheckResource func(pattern string) (problem string)
	// DoubtResource, if set, says why a valid pattern is probably not meant, or returns "". matches applies the pattern.
	DoubtResource func(pattern string, matches func(resource string) bool) (warning string)
}

// Provider is an outside service that a broker's config can set up.
type Provider string

// The providers.
const (
	Stripe Provider = "stripe"
	Email  Provider = "email"
	SMS    Provider = "sms"
)

// The actions that the policy itself looks up.
const (
	UseSecret      = "secret.use"      // for each secret that a call uses
	ModifyPolicy   = "policy.modify"   // for [admin]
	EnrollApprover = "approver.enroll" // likewise
	CallTool       = "tool.call"       // for a tool's grants
	ReadResource   = "resource.read"   // for listing a caller's plugins
)

// Arg is one argument of an action.
type Arg struct {
	Name     string
	Help     string
	Kind     Kind
	Required bool
	Unless   string // another argument, with which a required one is left out
	List     bool   // may be given several times
	Trailing bool   // a List that is the words after --, not a flag; a word may be empty or hold line breaks
	Label    bool   // is short and plain, so that it can stand in a provider's records
	Max      int    // bytes per value; 0 means 256
}

// Kind says what an argument holds, and so how it is checked and logged.
type Kind int

// The kinds of argument.
const (
	Word        Kind = iota // one line that names or selects something
	Resource                // a Word that names what the action works on
	Destination             // a Word that says where something is sent
	Amount                  // a plain positive decimal, in the call's currency
	Currency                // a three-letter code
	Setting                 // a Word that the effect checks against a short list, so that it cannot steer anything
	Text                    // free text: the log holds only its length and keyed digest
	JSON                    // Text that holds a JSON value
	Reason                  // Text about the call, which does not choose what it does
)

// Free reports whether arguments of this kind are free text.
func (k Kind) Free() bool { return k >= Text }

// Option is a grant key that belongs to one action.
type Option struct {
	Name    string
	Help    string
	Kind    OptionKind
	Valid   func(word string) bool // for Words; nil takes any
	Default int64                  // for a ceiling that the grant leaves out

	Streamed int64                              // if set, the default for what the broker streams and does not store: see Streaming
	Required bool                               // every grant of the action must have it
	Unless   string                             // another key, with which a required one may be left out
	Defaults []string                           // for Patterns that the grant leaves out
	Upper    bool                               // for Patterns that are read in upper case
	Check    func(word string) (problem string) // for Words; like Valid, with a message of its own
}

// Streaming returns the name of a ceiling as it applies to a stream. A grant that sets the key sets both.
func Streaming(ceiling string) string { return ceiling + " of a stream" }

// OptionKind says how the policy reads and applies an Option.
type OptionKind int

// Count, Bytes and Duration are ceilings. The lowest among the grant and every
// matching limit holds, and a call whose measure of that name is higher is denied.
const (
	Count    OptionKind = iota
	Bytes               // a number, or a string such as "10MiB"
	Duration            // a string such as "30s"; held in milliseconds
	Patterns            // the grant matches only if each of the call's attributes of that name matches one
	Words               // a list of strings, which the effect reads
	Flag                // true or false, which the effect reads
)

// Ceiling reports whether options of this kind are numeric ceilings.
func (k OptionKind) Ceiling() bool { return k <= Duration }

// Lookup finds an action by name.
func Lookup(name string) (Spec, bool) {
	i := slices.IndexFunc(table, func(s Spec) bool { return s.Name == name })
	if i < 0 {
		return Spec{}, false
	}
	return table[i], true
}

// All returns the actions that a subject can be granted.
func All() []Spec {
	return slices.DeleteFunc(slices.Clone(table), func(s Spec) bool { return s.Admin })
}
