package handles

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/monitor/ledger"
	"countersign/internal/monitor/provenance"
	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const (
	maxHandles = 1000 // in one result; past it the result is withheld
	maxFacts   = 2000 // from one result; the rest are not trusted
	maxFact    = 1000 // bytes of a trusted value
	maxName    = 200  // bytes of a record's name
	maxPresent = 64   // values of one record that a call may repeat
	maxPlaces  = 16   // records remembered for one value

	maxParts     = 2000 // values inside the sensitive objects of one result; likewise withheld
	shortestPart = 8    // a shorter one may stand elsewhere by chance
)

// Facts returns where a value stands in the trusted fields that a run has fetched.
func Facts(tx *ledger.ReadTx, run, key string) []provenance.Fact {
	if len(key) <= maxFact {
		if facts := ledger.OfRun[[]provenance.Fact](run).Get(tx, tx.Digest("fact", key)); facts != nil {
			return *facts
		}
	}
	return nil
}

// redaction walks one result. It puts handles in place of sensitive values, and collects the trusted ones.
type redaction struct {
	policy.Fields
	*expanded
	ledger  *ledger.Ledger
	source  string
	echo    string // the call's values in lower case, if its result is one text
	handles map[string]handle
	facts   map[string][]provenance.Fact
	hidden  map[string]bool // fields

	parts     map[string][]string // of each handle that stands for an object
	partCount int
}

// redact returns an outcome whose result the agent may see.
func (e Effect) redact(o *expanded, outcome effect.Outcome) effect.Outcome {
	if outcome.Result == nil {
		return outcome
	}
	s := &redaction{
		Fields: outcome.Fields, expanded: o, ledger: e.Ledger, source: strings.TrimSpace(o.Call.Action + " " + o.Plan.Resource),
		handles: map[string]handle{}, facts: map[string][]provenance.Fact{}, hidden: map[string]bool{}, parts: map[string][]string{},
	}
	outcome.Origin = &client.Origin{Source: o.forAgent.String(s.source), Trusted: []string{}}
	if o.Caller.Run == "" || o.Traced {
		outcome.Origin.Trusted = append(outcome.Origin.Trusted, s.Trusted...)
	}
	if len(s.Sensitive)+len(s.Trusted)+len(o.fields) == 0 {
		return outcome
	}
	tree, err := redact.Tree(outcome.Result)
	if whole, ok := tree.(map[string]any); ok && outcome.Under != "" {
		if text, ok := whole[outcome.Under].(string); ok {
			// A text has no fields to tell the tool's own words from the agent's, which it often quotes.
			args, _ := redact.Tree(json.RawMessage(cmp.Or(o.Call.Args.Get("args"), "{}"))) // The effect has parsed them.
			s.echo = strings.ToLower(strings.Join(parts(args, 1), "\n"))
			s.lines(text)
		}
		whole[outcome.Under] = s.walk(whole[outcome.Under], nil, provenance.Fact{})
	} else {
		tree = s.walk(tree, nil, provenance.Fact{})
	}
	tooMany := len(s.handles) > maxHandles || s.partCount > maxParts
	if err == nil && !tooMany {
		err = s.store()
	}
	if err != nil || tooMany {
		outcome.Result = map[string]string{"withheld": "its sensitive fields could not be turned into handles; ask for less, or try again"}
		return outcome
	}
	outcome.Result, outcome.Origin.Handles = s.scrub(tree), slices.Sorted(maps.Keys(s.hidden))
	return outcome
}

// scrub hides sensitive values where the policy does not expect them, such as in a customer's remarks.
func (s *redaction) scrub(tree any) any {
	for _, id := range slices.Sorted(maps.Keys(s.handles)) {
		s.forAgent.Keep(id)
		s.forAgent.Add(s.handles[id].Value, id)
		for _, part := range s.parts[id] {
			s.forAgent.Add(part, id)
		}
	}
	// The rest of a record is what agents wrote: hiding a value there would confirm a guess at it.
	if whole, ok := tree.(map[string]any); ok && s.spec.Record {
		whole["fields"] = s.forAgent.Value(whole["fields"])
		return whole
	}
	return s.forAgent.Value(tree)
}

// parts returns the values inside an object that have at least so many bytes.
func parts(value any, shortest int) (found []string) {
	switch value := value.(type) {
	case map[string]any:
		return parts(slices.Collect(maps.Values(value)), shortest)
	case []any:
		for _, item := range value {
			found = append(found, parts(item, shortest)...)
		}
	default:
		if text := fmt.Sprint(value); len(text) >= shortest {
			found = append(found, text)
		}
	}
	return found
}

// walk returns a value with handles in it. Lists add nothing to a path, and each object is a record of its own.
func (s *redaction) walk(value any, path []string, record provenance.Fact) any {
	dotted := strings.Join(path, ".")
	field := s.sensitive(dotted)
	switch value := value.(type) {
	case nil:
		return nil
	case []any:
		for i, item := range value {
			value[i] = s.walk(item, path, record)
		}
		return value
	case map[string]any:
		if field != "" {
			encoded, _ := json.Marshal(value) // It was decoded from JSON.
			id := s.handle(field, string(encoded), record)
			s.parts[id] = parts(value, shortestPart)
			s.partCount += len(s.parts[id])
			return id
		}
		record = s.record(value, path, record)
		name, present := s.nameOf(value, path), s.presentOf(value, path)
		for key, item := range value {
			below := append(slices.Clone(path), step(key))
			record.Name, record.Present = "", ""
			if s.trustsKey(below) {
				s.fact(key, "*", record)
			}
			record.Name = name
			if identifier.MatchString(key) {
				record.Present = present
			}
			value[key] = s.walk(item, below, record)
		}
		return value
	}
	text := fmt.Sprint(value)
	if s.trusted(path) {
		s.fact(text, dotted, record)
	}
	if slices.ContainsFunc(s.Trusted, func(entry string) bool {
		field, ok := strings.CutPrefix(entry, policy.LinksIn)
		return ok && covers(field, path)
	}) {
		for _, link := range provenance.Links(text, maxFacts-len(s.facts)) {
			s.fact(link, dotted, provenance.Fact{Quoted: true})
		}
	}
	if field != "" && text != "" {
		return s.handle(field, text, record)
	}
	return value
}

// step returns a key as a part of a path. One with a dot in it must not pass for a nested, trusted field.
func step(key string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), ".", "\x00")
}

// fact notes a trusted value and, if it is a time, its day.
func (s *redaction) fact(text, field string, record provenance.Fact) {
	if s.echo != "" && strings.Contains(s.echo, strings.ToLower(strings.TrimSpace(text))) {
		return
	}
	record.Field, record.Source = field, s.Plan.Resource
	if s.spec.Tool {
		record.Tool = s.Plan.Resource
	}
	for _, key := range slices.Compact([]string{provenance.Key(text), provenance.Day(text)}) {
		if key != "" && len(key) <= maxFact && len(s.facts) < maxFacts {
			s.facts[key] = append(s.facts[key], record)
		}
	}
}

// lines notes the values in a trusted result that is one text: each line, less a bullet, and what follows its label.
// The items of a list are never split, since an outsider often names one of them.
func (s *redaction) lines(text string) {
	if s.trusted(nil) {
		all := strings.SplitN(text, "\n", maxFacts+1)
		for _, line := range all[:min(len(all), maxFacts)] {
			line = strings.TrimPrefix(strings.TrimSpace(line), "- ")
			_, value, _ := strings.Cut(line, ": ")
			s.fact(line, "", provenance.Fact{})
			s.fact(value, "", provenance.Fact{})
		}
	}
}

// record returns what the facts in an object share: which record it is, and its total, or else those of the object around it.
func (s *redaction) record(object map[string]any, at []string, outer provenance.Fact) provenance.Fact {
	record := provenance.Fact{}
	trusted := map[string]any{}
	for key, item := range object {
		path := append(slices.Clone(at), step(key))
		if strings.EqualFold(key, "currency") && item != nil { // It can only rule a total out, so it need not be trusted.
			record.Currency = fmt.Sprint(item)
		}
		if !s.trusted(path) || item == nil {
			continue
		}
		trusted[key] = item
		if s.Total != "" && leads(s.Total, path) == len(path) {
			record.Total = fmt.Sprint(item)
		}
	}
	if record.Total == "" && outer.Record != "" {
		return outer
	}
	record.Record = s.ledger.Digest("record", s.source, trusted)[:24]
	return record
}

// nameOf returns the field by which a task may name an object, or "".
func (s *redaction) nameOf(object map[string]any, at []string) string {
	for key, item := range object {
		name, _ := item.(string)
		if s.NamedBy != "" && len(name) <= maxName && leads(s.NamedBy, append(slices.Clone(at), step(key))) == len(at)+1 {
			return name
		}
	}
	return ""
}

var identifier = regexp.MustCompile(`(?i:(^|_)(u?u?id|key|number)_?)$|[a-z]I[dD]$`)

// presentOf returns the Present of an object's own values and of those in its lists, if it has a trusted id and they are not too many.
func (s *redaction) presentOf(object map[string]any, at []string) string {
	hasID := func(key string) bool {
		return identifier.MatchString(key) && s.trusted(append(slices.Clone(at), step(key)))
	}
	if !s.Present || !slices.ContainsFunc(slices.Collect(maps.Keys(object)), hasID) {
		return ""
	}
	var present []string
	for key, value := range object {
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		for _, item := range items {
			switch item.(type) {
			case nil, []any, map[string]any:
			default:
				if s.sensitive(strings.Join(append(slices.Clone(at), step(key)), ".")) == "" {
					present = append(present, provenance.Present(key, cmp.Or(fmt.Sprint(item), `""`)))
				}
			}
		}
	}
	if len(present) > maxPresent {
		return ""
	}
	slices.Sort(present)
	return strings.Join(present, " ")
}

// sensitive returns the listed field that a path ends in, at any depth, or "".
func (s *redaction) sensitive(dotted string) string {
	dotted = strings.ReplaceAll(dotted, "\x00", ".")
	for _, field := range s.Sensitive {
		if dotted == field || strings.HasSuffix(dotted, "."+field) {
			return field
		}
	}
	return ""
}

// trusted reports whether a path, from the top, is a listed field or lies inside one.
func (s *redaction) trusted(path []string) bool {
	return slices.ContainsFunc(s.Trusted, func(field string) bool { return covers(field, path) })
}

func covers(field string, path []string) bool {
	return field == "." && len(path) == 0 || field != "." && leads(field, path) > 0
}

// trustsKey reports whether a listed field ends in a star that stands for the path's last key, which is then data too.
func (s *redaction) trustsKey(path []string) bool {
	return len(path) > 0 && slices.ContainsFunc(s.Trusted, func(field string) bool { return strings.HasSuffix("."+field, ".*") && leads(field, path) == len(path) })
}

// leads returns the number of a field's steps if a path starts with them, and otherwise 0. A star is any one key.
func leads(field string, path []string) (n int) {
	for name := range strings.SplitSeq(field, ".") {
		if n == len(path) || strings.HasPrefix(name, policy.LinksIn) || name != "*" && name != path[n] {
			return 0
		}
		n++
	}
	return n
}

// handle is the same for the same value of the same record, and tells nothing else.
func (s *redaction) handle(field, value string, record provenance.Fact) string {
	id := "hdl_" + s.ledger.Digest("handle", handlesOf(s.Caller, s.Shared), s.source, record.Record, field, value)[:24]
	s.handles[id], s.hidden[field] = handle{field, value}, true
	return id
}

// storeStep is how many handles and facts one transaction stores, since every other write waits for it.
const storeStep = 32

// store keeps the result's handles and, if its run may trust them, its facts.
func (s *redaction) store() error {
	var puts []func(*ledger.Tx) (size int)
	for id, h := range s.handles {
		puts = append(puts, func(tx *ledger.Tx) int { return handlesOf(s.Caller, s.Shared).Put(tx, id, h) })
	}
	if s.Caller.Run != "" && s.Traced {
		for key := range s.facts {
			puts = append(puts, func(tx *ledger.Tx) int { return s.putFacts(tx, key) })
		}
	}
	for step := range slices.Chunk(puts, storeStep) {
		err := s.ledger.Write(func(tx *ledger.Tx) error {
			if run := s.Caller.Run; run != "" && ledger.Runs.Get(tx, run) == nil {
				return fmt.Errorf("run %s has ended", run)
			}
			for _, put := range step {
				tx.Charge(s.Caller.Subject, put(tx))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// putFacts adds the places where this result has a value to those that the run knows of.
func (s *redaction) putFacts(tx *ledger.Tx, key string) (size int) {
	facts := Facts(tx.ReadTx, s.Caller.Run, key)
	// What an earlier call of this tool found in a record is no longer present.
	for i, old := range facts {
		if slices.ContainsFunc(s.facts[key], func(f provenance.Fact) bool {
			return f.Tool == old.Tool && f.Field == old.Field && f.Present != old.Present
		}) {
			facts[i].Present = ""
		}
	}
	for _, f := range s.facts[key] {
		// One tool's records must not crowd out another's, which may be an argument's only source.
		first := !slices.ContainsFunc(facts, func(old provenance.Fact) bool { return old.Tool == f.Tool && old.Quoted == f.Quoted })
		if first || len(facts) < maxPlaces && !slices.Contains(facts, f) {
			facts = append(facts, f)
		}
	}
	return ledger.OfRun[[]provenance.Fact](s.Caller.Run).Put(tx, s.ledger.Digest("fact", key), facts)
}
