package provenance

import (
	"slices"

	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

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
				values = append(values, request.Value{Arg: arg.Name, Text: text, Destination: arg.Kind == action.Destination})
			}
		}
	}
	return values
}

// Need is a call's values, sorted by what its grant asks of each.
type Need struct {
	must    []needed // if one of these does not trace, the call is not trusted
	should  []needed // if one of these does not, the call may run, but its result is not trusted
	related []needed // whose records may bound its amounts, or hold what it repeats

	payees []needed // those of related that make its target, which is paid an amount of the task's only once

	// For a run that has read something private.
	destinations []needed
	carried      []needed

	reads, pays bool
	kind        policy.Kind
	words       []policy.Pattern // if set, the task must hold one
	choice      string           // what those are the source of
}

// needed is a value, or a link in one.
type needed struct {
	request.Value
	repeats string // the Present of its whole argument, if a record that holds that is a source for it
}

// Needs applies a grant's declarations. It reads all free text, so it is done before the claim's transaction.
func Needs(values []request.Value, g *policy.Grant) (n Need) {
	n.kind, n.words, n.choice = g.Kind, g.TaskWords, "the choice of this action"
	n.reads, n.pays = onlyReads(g), g.Currency != ""
	var mode policy.Mode
	if g.Tool != nil {
		n.choice, mode = "the choice of this tool", g.Tool.Mode
	}
	for _, value := range values {
		v := needed{Value: value}
		// Only a change is sure to do no harm with the value that a record has already. Any other call could be sending it.
		// guard "provenance: only a change repeats a value"
		if mode == policy.Acts && g.Kind == policy.KindChange && v.Money.Currency == "" {
			v.repeats = Present(v.Arg, v.Text)
		}
		switch {
		case v.Text == "":
			continue
		case v.Exempt:
		case mode == policy.Reads:
			n.should = append(n.should, v)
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
		n.sortForPrivacy(v)
	}
	n.payees = n.related
	if mode == policy.Acts {
		n.payees = payeesAmong(n.related)
	}
	if slices.ContainsFunc(n.destinations, func(v needed) bool { return v.Destination }) || g.Tool != nil && g.Tool.Destinations != nil {
		n.destinations = slices.DeleteFunc(n.destinations, func(v needed) bool { return !v.Destination })
	}
	return n
}

// payeesAmong leaves out what an agent could vary in order to pay the same target again. If nothing is left, the whole run is one target.
func payeesAmong(targets []needed) []needed {
	isDestination := func(v needed) bool { return v.Destination || policy.NamesDestination(v.Arg) }
	hasDestination := slices.ContainsFunc(targets, isDestination)
	return slices.DeleteFunc(slices.Clone(targets), func(v needed) bool {
		// guard "provenance: another detail makes no other payee"
		return v.ByDay && Day(v.Text) != "" || !isDestination(v) && (hasDestination || v.From == nil && v.Noun == "")
	})
}

func onlyReads(g *policy.Grant) bool {
	spec, _ := action.Lookup(g.Action)
	return spec.Read || g.Tool != nil && (g.Tool.Mode == policy.Reads || g.Tool.Mode == "" && g.Options.Flags["read_only"])
}

// sortForPrivacy notes what a call that acts could carry away, and where to. Unless its destinations are known, each target may be one.
func (n *Need) sortForPrivacy(v needed) {
	isChoice := v.Literal && v.From == nil && !v.Destination && !policy.NamesDestination(v.Arg)
	if n.reads || isChoice || v.Money.Currency != "" || v.ByDay && Day(v.Text) != "" {
		return
	}
	if v.Target || v.Destination {
		n.destinations = append(n.destinations, v)
	}
	if !v.Destination {
		n.carried = append(n.carried, v)
	}
}

// linksIn returns the consequential values in free text. One that is hidden in the text stays hidden.
func linksIn(v needed) (values []needed) {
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
		values = append(values, needed{value, v.repeats})
	}
	return values
}
