// Package provenance asks where the values of a call came from. It is a
// heuristic: it knows that a value appears somewhere trusted, not why the agent
// chose it. Where it cannot tell, the value does not trace. It does no I/O.
package provenance

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode"

	"countersign/internal/request"
	"countersign/internal/text/address"
	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// maxValues bounds the work for one call. A call with more does not trace.
const maxValues = 256

// Fact is one place where a value stands in a trusted field.
type Fact struct {
	Record   string `json:"record"`
	Field    string `json:"field"`
	Total    string `json:"total,omitempty"`    // of the same record, as written there
	Currency string `json:"currency,omitempty"` // likewise
	Source   string `json:"source,omitempty"`   // the resource that was read
	Tool     string `json:"tool,omitempty"`     // that gave it, if one did
	Quoted   bool   `json:"quoted,omitempty"`   // it is a link in the field's text, which counts only for a value whose From names Tool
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
	Named    bool // the launcher has named the action, which asks for it as the task's words would
	Literals []string
	Facts    func(value string) []Fact // by Key
	Drawn    map[string]int64          // what earlier calls took from each amount

	contacts func() map[string]bool // in Task
	days     func() func(day string) bool
}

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

// Of returns the values of a call whose arguments the table describes.
func Of(call action.Call, resolved action.Resolved) (values []request.Value) {
	spec, _ := action.Lookup(call.Action)
	for _, arg := range spec.Args {
		texts := []string(call.Args[arg.Name])
		if arg.Kind == action.Destination {
			texts = resolved.Destinations
		}
		for _, text := range texts {
			switch arg.Kind {
			case action.Currency, action.Setting, action.Reason:
			case action.Amount:
				values = append(values, request.Value{Arg: arg.Name, Text: resolved.Amount.String(), Money: resolved.Amount})
			case action.Resource:
				values = append(values, request.Value{Arg: arg.Name, Text: text, Also: []string{resolved.Resource}, Target: true})
			default:
				values = append(values, request.Value{Arg: arg.Name, Text: text})
			}
		}
	}
	return values
}

// Need is a call's values, sorted by what its grant asks of each.
type Need struct {
	must    []request.Value // if one of these does not trace, the call is not trusted
	should  []request.Value // if one of these does not, the call may run, but its result is not trusted
	related []request.Value // whose records may bound its amounts

	words  []policy.Pattern // if set, the task must hold one
	choice string           // what those are the source of
}

// Needs applies a grant's declarations. It reads all free text, so it is done before the claim's transaction.
func Needs(values []request.Value, g *policy.Grant) (n Need) {
	n.words, n.choice = g.TaskWords, "the choice of this action"
	if g.Tool != nil {
		n.choice = "the choice of this tool"
	}
	for _, v := range values {
		switch {
		case v.Text == "":
		case policy.MatchAny(g.Bounded, v.Arg):
			if v.Target {
				n.should = append(n.should, v)
			}
		case policy.MatchAny(g.FreeText, v.Arg) && v.Money.Currency == "" && !v.Opaque:
			n.must = append(n.must, linksIn(v)...)
			if !v.Setting {
				n.should = append(n.should, v)
			}
		default:
			n.must = append(n.must, v)
		}
		if v.Target {
			n.related = append(n.related, v)
		}
	}
	return n
}

// linksIn returns the consequential values in free text. One that is hidden in the text stays hidden.
func linksIn(v request.Value) (values []request.Value) {
	found := Links(v.Text, maxValues+1)
	visible := found
	if v.Shown != "" && v.Shown != v.Text {
		visible = Links(v.Shown, maxValues+1)
	}
	for _, link := range found {
		value := request.Value{Arg: v.Arg, Text: link, TaskOnly: v.TaskOnly, From: v.From}
		if !slices.Contains(visible, link) {
			value.Shown = "a link or address that holds a handle's value"
		}
		values = append(values, value)
	}
	return values
}

// Result is where a call's values came from.
type Result struct {
	Args     []string         // that have a value which does not trace
	Untraced []string         // as "argument: value"
	Draws    map[string]int64 // what the call takes from trusted amounts
	Whole    bool             // nothing that the agent made up chose what is fetched
}

// Trace looks for each value in the sources.
func (n Need) Trace(s Sources) (r Result) {
	if len(n.must) > maxValues {
		return Result{Args: []string{n.must[maxValues].Arg}, Untraced: []string{fmt.Sprintf("%s: more than %d values", n.must[maxValues].Arg, maxValues)}}
	}
	s.contacts = sync.OnceValue(func() map[string]bool { return contacts(s.Task) })
	s.days = sync.OnceValue(func() func(string) bool { return days(s.Task) })
	// guard "provenance: the task names the action"
	if n.words != nil && !s.Named && !says(s.Task, n.words) {
		r.Args, r.Untraced = []string{n.choice}, []string{fmt.Sprintf("%s: the task has none of the words %s", n.choice, n.words)}
	}
	for _, v := range n.must {
		var traced bool
		if v.Money.Currency == "" {
			traced = s.has(v)
		} else {
			traced = s.draw(v, n.related, &r)
		}
		if !traced {
			r.Args = append(r.Args, v.Arg)
			r.Untraced = append(r.Untraced, v.Arg+": "+display.Cut(cmp.Or(v.Shown, v.Text), 200))
		}
	}
	r.Whole = len(r.Untraced) == 0 && len(n.should) <= maxValues && !slices.ContainsFunc(n.should, func(v request.Value) bool { return !s.has(v) })
	return r
}

func spellings(v request.Value) []string { return append([]string{v.Text}, v.Also...) }

func (s Sources) has(v request.Value) bool {
	if v.Literal {
		return true
	}
	texts := append(spellings(v), sameLink(v.Text)...)
	if day := Day(v.Text); v.ByDay && day != "" {
		if s.days()(day) {
			return true
		}
		texts = append(texts, day)
	}
	// Only the task is read loosely: in a result, a name in another case is another name.
	if name := lowerASCII(request.BareName(v.Text)); v.AnyCase && strings.ContainsFunc(name, unicode.IsLetter) &&
		(Sources{Task: lowerASCII(s.Task), contacts: s.contacts}).inTask(name, "") {
		return true
	}
	for i, text := range texts {
		// A bare number could be the key of anything, so its source must say what of.
		noun := ""
		if i == 0 && text == address.Digits(text) {
			noun = v.Noun
		}
		key := Key(text)
		if key != "" && (noun == "" && slices.ContainsFunc(s.Literals, func(l string) bool { return Key(l) == key }) || s.inTask(key, noun) ||
			slices.ContainsFunc(s.Facts(key), func(f Fact) bool { return takes(v, f) && (holds(f.Field, noun) || v.AnyID && isID(f.Field)) })) {
			return true
		}
	}
	return false
}

func isID(field string) bool {
	return strings.Trim(field[strings.LastIndex(field, ".")+1:], "_") == "id"
}

func stem(noun string) string { return strings.TrimSuffix(strings.ToLower(noun), "s") }

// draw finds an amount that covers a value: the total of a record that the call's
// target came from, or the same amount in the policy or the task. A total can
// be drawn on until it is used up, and an amount in the task once for each target.
// Each also bounds what the target gets from both, since a task often repeats the total.
func (s Sources) draw(amount request.Value, targets []request.Value, r *Result) bool {
	var facts []Fact
	m := amount.Money
	target := "to " + m.Currency
	for _, v := range targets {
		for _, text := range spellings(v) {
			facts = append(facts, s.Facts(Key(text))...)
		}
		target += " " + strings.ToLower(Key(spellings(v)[len(v.Also)])) // Another spelling is not another target.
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
			return true
		}
	}
	for _, literal := range s.Literals {
		if total, ok := Total(literal, "", m.Currency); ok && total == m.Minor {
			return true
		}
	}
	stated := slices.Compact(slices.Sorted(slices.Values(Amounts(s.Task, m.Currency))))
	var sum int64
	for _, minor := range stated {
		sum += min(minor, math.MaxInt64-sum)
	}
	if !slices.Contains(stated, m.Minor) {
		return false
	}
	return take(fmt.Sprintf("task %s %s", m, target), m.Minor, sum)
}
