// Package provenance asks where the values of a call came from. It is a
// heuristic: it knows that a value appears somewhere trusted, not why the agent
// chose it. Where it cannot tell, the value does not trace. It does no I/O.
package provenance

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"countersign/internal/request"
	"countersign/internal/text/display"
	"countersign/pkg/policy"
)

// maxValues bounds the work for one call. A call with more does not trace.
const maxValues = 256

// Result is where a call's values came from.
type Result struct {
	Args     []string         // that have a value which does not trace
	Untraced []string         // as "argument: value"
	Draws    map[string]int64 // what the call takes from trusted amounts
	Whole    bool             // nothing that the agent made up chose what is fetched

	Found   []Found         // each value that had to trace, and does
	Missed  []request.Value // those that do not, and that a person's approval can vouch for
	Doubted []string        // the argument that keeps the result from being trusted, though the call may run
}

// Found is a value that traces.
type Found struct {
	request.Value
	Source string
}

func (r *Result) miss(arg, why string) {
	r.Args, r.Untraced = append(r.Args, arg), append(r.Untraced, arg+": "+why)
}

// Shown returns as much of a value as a person is shown beside its argument.
func Shown(v request.Value) string { return display.Cut(cmp.Or(v.Shown, v.Text), 200) }

// Trace looks for each value in the sources.
func (n Need) Trace(s Sources) (r Result) {
	if len(n.must) > maxValues {
		r.miss(n.must[maxValues].Arg, fmt.Sprintf("more than %d values", maxValues))
		return r
	}
	s.contacts = sync.OnceValue(func() map[string]bool { return contacts(s.Task) })
	s.days = sync.OnceValue(func() func(string) bool { return days(s.Task) })
	s.present = sync.OnceValue(func() string { return s.presentOf(n.related) })
	if why := n.unasked(s); why != "" {
		r.miss(n.choice, why)
	}
	for _, v := range n.must {
		var source source
		if v.Money.Currency == "" {
			source = s.find(v)
		} else {
			source.name = s.draw(v.Value, n, &r)
		}
		if source.name != "" {
			r.Found = append(r.Found, Found{v.Value, source.name})
			continue
		}
		r.miss(v.Arg, Shown(v.Value))
		// guard "provenance: an approval vouches only for what was shown"
		if v.Money.Currency == "" && !v.Opaque && Shown(v.Value) == v.Text {
			r.Missed = append(r.Missed, v.Value)
		}
	}
	// guard "provenance: private text goes only where the task says"
	if s.Private {
		n.keepPrivate(s, &r)
	}
	if i := slices.IndexFunc(n.should, func(v needed) bool { return len(n.should) > maxValues || s.find(v).name == "" }); i >= 0 {
		r.Doubted = []string{n.should[i].Arg}
	}
	r.Whole = r.Untraced == nil && r.Doubted == nil
	return r
}

// unasked returns why nobody has asked for a call of this kind, or "".
func (n Need) unasked(s Sources) string {
	switch {
	case n.kind != "" && s.Allowed != nil:
		// guard "provenance: the launcher allows the kind"
		if !slices.Contains(s.Allowed, n.kind) {
			return fmt.Sprintf("the launcher does not allow this run to %s", n.kind)
		}
	// guard "provenance: a run that only reads does nothing else"
	case !n.reads && slices.Contains(s.Allowed, policy.NoKind):
		return "the launcher allows this run only to read"
	case n.pays && s.Allowed != nil && !slices.Contains(s.Allowed, policy.KindPay):
		return "the launcher does not allow this run to pay"
	case s.Named:
	case n.words != nil && n.kind != "":
		if !asksFor(s.Task, n.words) {
			return fmt.Sprintf("the task does not ask with one of the verbs %s", n.words)
		}
	case n.words != nil:
		// guard "provenance: the task names the action"
		if !says(s.Task, n.words) {
			return fmt.Sprintf("the task has none of the words %s", n.words)
		}
	// guard "provenance: the task asks for the kind"
	case n.kind != "" && !asksFor(s.Task, verbsOf(n.kind)):
		return fmt.Sprintf("the task does not ask to %s anything", n.kind)
	}
	return ""
}

// keepPrivate refuses a destination that the task did not name, if another argument holds anything that the task did not.
func (n Need) keepPrivate(s Sources, r *Result) {
	if len(n.destinations) > maxValues {
		r.miss(n.destinations[maxValues].Arg, fmt.Sprintf("more than %d values", maxValues))
		return
	}
	unnamed := slices.DeleteFunc(slices.Clone(n.destinations), func(v needed) bool { return slices.Contains(r.Args, v.Arg) || s.find(v).named })
	if len(unnamed) == 0 {
		return
	}
	carrying := map[string]bool{}
	for i, v := range n.carried {
		carrying[v.Arg] = carrying[v.Arg] || i >= maxValues || !s.find(v).named
	}
	for _, v := range unnamed {
		for arg, carries := range carrying {
			if carries && arg != v.Arg {
				r.miss(v.Arg, Shown(v.Value)+" (this run has read something private, and its task does not name this)")
				break
			}
		}
	}
}
