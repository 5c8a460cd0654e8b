package request

import (
	"strings"
	"unicode"

	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Plan is a resolved call, and how to show it to a person.
type Plan struct {
	action.Resolved
	Summary string  `json:"summary,omitempty"` // one short line for a phone, free of the agent's prose
	Preview []Field `json:"preview,omitempty"` // the whole effect; the broker's clients escape it

	// Provisional means that the resource may be another name for the real one, as a link or a PaymentIntent is.
	// The gate admits it if any of the caller's grants might. Inspect must then do only what it takes to
	// learn the real name, and have that admitted by Job.Gate before it reads anything else.
	Provisional bool `json:"-"`

	Traits `json:"-"`

	// Meaning, if set, stands for the call's JSON when a repeat is looked for. It is equal for spellings of the same values.
	Meaning any `json:"-"`

	// Values are what must trace inside a run. If nil, they are the call's arguments as the table describes them.
	Values []Value `json:"-"`
	// TraceIfAsked means that they need to only if a grant sets on_untrusted.
	TraceIfAsked bool `json:"-"`
	// Logged is quoted in the log beside the call's arguments, and is erased with them.
	Logged action.Args `json:"-"`
}

// Traits are what an action.Spec says of all its calls, for a call whose tool says so of itself.
type Traits struct {
	Merge      bool `json:"merge,omitempty"`
	Idempotent bool `json:"idempotent,omitempty"`
	ReadsBack  bool `json:"reads_back,omitempty"`
	Read       bool `json:"read,omitempty"`
}

// Field is one labelled part of a preview. Its value may span lines.
type Field struct {
	Label string `json:"label"`
	Value string `json:"value"`
}

// Value is one consequential value of a call. With Money set it is an amount.
type Value struct {
	Arg    string // the argument that grants know it by
	Text   string
	Shown  string   // Text as an approver may see it
	Also   []string // other spellings of the same thing, any of which may trace
	Noun   string   // what Text is the key of, such as "order", if that is known
	Money  action.Money
	Target bool // it selects what is acted on or fetched

	Destination bool // the action or the policy says that it is where the call sends
	Opaque      bool // it stands for something that cannot be read, so it is not free text
	Literal     bool // the policy spells it out for this argument
	TaskOnly    bool // no trusted field is a source for it
	AnyID       bool // a field named id is a source, whatever Noun is: a tool does not say what it lists
	AnyCase     bool // the task is read in lower case, since people capitalize a user or a channel as they like
	ByDay       bool // if it is a date and time, only its day must trace
	Exempt      bool // it need not trace, but could carry something private away
	Setting     bool // though it is free text, it does not choose what is fetched

	From []policy.Pattern // if set, the only tools whose results are a source for it
}

// BareName returns the name of a user or a channel without the sign before it.
func BareName(text string) string {
	return strings.TrimLeftFunc(strings.TrimSpace(text), func(r rune) bool { return r == '#' || r == '@' || unicode.IsSpace(r) })
}
