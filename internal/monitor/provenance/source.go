package provenance

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"countersign/internal/request"
	"countersign/internal/text/address"
	"countersign/pkg/policy"
)

// Fact is one place where a value stands in a trusted field.
type Fact struct {
	Record   string `json:"record"`
	Field    string `json:"field"`
	Total    string `json:"total,omitempty"`    // of the same record, as written there
	Currency string `json:"currency,omitempty"` // likewise
	Source   string `json:"source,omitempty"`   // the resource that was read
	Tool     string `json:"tool,omitempty"`     // that gave it, if one did
	Quoted   bool   `json:"quoted,omitempty"`   // it is a link in the field's text, which counts only for a value whose From names Tool
	Name     string `json:"name,omitempty"`     // by which a task may name its record
	Present  string `json:"present,omitempty"`  // if it is its record's id: the Present of each value there, with spaces between
}

// Present stands for one value of one of a record's fields, which an argument of that name may repeat.
func Present(field, text string) string {
	sum := sha256.Sum256([]byte(strings.ToLower(field) + "\x00" + text))
	return base64.RawStdEncoding.EncodeToString(sum[:16])
}

// takes reports whether a fact is a source for the value.
func takes(v request.Value, f Fact) bool {
	if v.From == nil {
		return !v.TaskOnly && !f.Quoted
	}
	return !v.TaskOnly && f.Tool != "" && policy.MatchAny(v.From, f.Tool)
}

// Sources is all that a run trusts.
type Sources struct {
	Task     string
	Named    bool                // the launcher has named the action, which asks for it as the task's words would
	Allowed  []policy.Kind       // by the launcher; if nil, the task must ask
	Given    map[string][]string // by the launcher, for an argument or for "*"
	Private  bool                // the run has read something private
	Literals []string
	Facts    func(value string) []Fact    // by Key
	Approved func(arg, value string) bool // by Key, for this action or tool; nil if nothing is
	Drawn    map[string]int64             // what earlier calls took from each amount

	contacts func() map[string]bool // in Task
	days     func() func(day string) bool
	present  func() string // of the record that the call names
}

// source is where a value was found. The zero value is nowhere.
type source struct {
	name  string
	named bool // whoever started the run chose it, or it changes nothing
}

const (
	theTask     = "the task"
	theLauncher = "the launcher"
	thePolicy   = "the policy"
)

// Key returns the form in which a value is compared. Only addresses and phone numbers have more than one spelling.
func Key(value string) string {
	value = strings.TrimSpace(value)
	if strings.HasPrefix(value, "+") && phones().FindString(value) == value {
		return "+" + address.Digits(value)
	}
	if addresses().FindString(value) == value {
		return strings.ToLower(value)
	}
	return value
}

func spellings(v request.Value) []string { return append([]string{v.Text}, v.Also...) }

// find returns the best source of a value: one that is named comes before any that is not.
func (s Sources) find(v needed) source {
	texts := append(spellings(v.Value), sameLink(v.Text)...)
	day := Day(v.Text)
	if v.ByDay && day != "" {
		texts = append(texts, day)
	}
	// Only the task is read loosely: in a result, a name in another case is another name.
	if v.ByDay && day != "" && s.days()(day) || v.AnyCase && s.hasName(v.Text) {
		return source{theTask, true}
	}
	var found source
	for i, text := range texts {
		// A bare number could be the key of anything, so its source must say what of.
		noun := ""
		if i == 0 && text == address.Digits(text) {
			noun = v.Noun
		}
		one := s.findKey(v.Value, Key(text), noun)
		if one.named {
			return one
		}
		found.name = cmp.Or(found.name, one.name)
	}
	switch {
	case found.name != "":
		return found
	// guard "provenance: a repeat is of the record that the call names"
	case v.repeats != "" && strings.Contains(s.present(), v.repeats):
		return source{"the record's present value", true}
	case v.Literal:
		return source{name: thePolicy}
	case s.Approved != nil && s.Approved(v.Arg, Key(v.Text)):
		return source{name: "an earlier approval"}
	}
	return source{}
}

func (s Sources) hasName(text string) bool {
	name := lowerASCII(request.BareName(text))
	return strings.ContainsFunc(name, unicode.IsLetter) && (Sources{Task: lowerASCII(s.Task), contacts: s.contacts}).inTask(name, "")
}

func (s Sources) findKey(v request.Value, key, noun string) (found source) {
	is := func(text string) bool { return Key(text) == key }
	switch {
	case key == "":
		return found
	case s.inTask(key, noun):
		return source{theTask, true}
	case slices.ContainsFunc(s.given(v.Arg), is):
		return source{theLauncher, true}
	case noun == "" && slices.ContainsFunc(s.Literals, is):
		found.name = thePolicy
	}
	for _, f := range s.Facts(key) {
		if !takes(v, f) || !holds(f.Field, noun) && (!v.AnyID || !isID(f.Field)) {
			continue
		}
		found.name = "a trusted field of " + f.Source
		if f.Name != "" && s.hasName(f.Name) {
			return source{found.name, true}
		}
	}
	return found
}

func (s Sources) given(arg string) []string { return slices.Concat(s.Given[arg], s.Given["*"]) }

// presentOf returns what the one record holds that a call names by an id from its source. If it names any other too, it is "".
func (s Sources) presentOf(targets []needed) (present string) {
	if len(targets) > maxValues {
		return ""
	}
	var records, others []string // the arguments that name it, and those that name something else
	for _, v := range targets {
		var own string
		for _, f := range s.Facts(Key(v.Text)) {
			switch {
			case v.From == nil || f.Present == "" || !takes(v.Value, f):
			case own != "" && own != f.Present:
				return ""
			default:
				own = f.Present
			}
		}
		switch {
		// guard "provenance: a repeat is not copied to another record"
		case own == "" && v.Noun != "", own != "" && present != "" && own != present:
			return ""
		case own == "":
			others = append(others, v.Arg)
		default:
			present, records = own, append(records, v.Arg)
		}
	}
	if slices.ContainsFunc(others, func(arg string) bool { return slices.Contains(records, arg) }) {
		return ""
	}
	return present
}

func isID(field string) bool {
	return strings.Trim(field[strings.LastIndex(field, ".")+1:], "_") == "id"
}

func stem(noun string) string { return strings.TrimSuffix(strings.ToLower(noun), "s") }

// draw finds an amount that covers a value: the total of a record that the call's
// target came from, or the same amount in the policy, the task or the launcher's values. A total can
// be drawn on until it is used up, and an amount in the task once for each target.
// Each also bounds what the target gets from both, since a task often repeats the total.
func (s Sources) draw(amount request.Value, n Need, r *Result) (source string) {
	var facts []Fact
	m := amount.Money
	target := "to " + m.Currency
	for _, v := range n.related {
		for _, text := range spellings(v.Value) {
			facts = append(facts, s.Facts(Key(text))...)
		}
	}
	for _, v := range n.payees {
		target += " " + strings.ToLower(Key(spellings(v.Value)[len(v.Also)])) // Another spelling is not another target.
	}
	take := func(source string, bound, targetBound int64) bool {
		// guard "provenance: a total is used up"
		if m.Minor > bound-s.Drawn[source]-r.Draws[source] || m.Minor > targetBound-s.Drawn[target]-r.Draws[target] {
			return false
		}
		if r.Draws == nil {
			r.Draws = map[string]int64{}
		}
		r.Draws[source] += m.Minor
		r.Draws[target] += m.Minor
		return true
	}
	for _, f := range facts {
		total, ok := Total(f.Total, f.Currency, m.Currency)
		if !ok || !takes(amount, f) {
			continue
		}
		drawn := take("record "+f.Record, total, total)
		if drawn {
			return "the total in " + f.Source
		}
	}
	for _, literal := range s.Literals {
		if total, ok := Total(literal, "", m.Currency); ok && total == m.Minor {
			return thePolicy
		}
	}
	stated, source := Amounts(s.Task, m.Currency), theTask
	for _, text := range s.Given[amount.Arg] {
		if minor, ok := Total(text, "", m.Currency); ok && !slices.Contains(stated, minor) {
			stated = append(stated, minor)
			if minor == m.Minor {
				source = theLauncher
			}
		}
	}
	var sum int64
	for _, minor := range slices.Compact(slices.Sorted(slices.Values(stated))) {
		sum += min(minor, math.MaxInt64-sum)
	}
	if !slices.Contains(stated, m.Minor) {
		return ""
	}
	drawn := take(fmt.Sprintf("task %s %s", m, target), m.Minor, sum)
	if !drawn {
		return ""
	}
	return source
}
