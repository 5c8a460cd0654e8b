package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"countersign/internal/request"
	"countersign/internal/text/display"
	"countersign/internal/text/strictjson"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

const (
	maxLogged  = 1024 // bytes of one argument that the log quotes
	maxKept    = 1024 // bytes of the call and plan that stay in the row of a refused or bulky request
	maxMessage = 600  // bytes of a refusal's message
	maxDepth   = 512  // levels of a result
)

// args is what BulkyArgs holds.
type args struct {
	Call action.Call   `json:"call"`
	Plan *request.Plan `json:"plan,omitempty"`
}

// bulkyArgs returns a request's call and plan as JSON if they are too large for its row, and otherwise nil.
func bulkyArgs(r *request.Request) []byte {
	if r.Body == nil {
		return nil
	}
	data, _ := json.Marshal(args{r.Body.Call, r.Body.Plan}) // They hold only strings and numbers.
	if len(data) <= MaxInRow {
		return nil
	}
	return data
}

// StoreArgs stores a new request's call and plan apart, if they are bulky. It first
// calls wanted, so that a request which is going to be denied stores nothing.
func (l *Ledger) StoreArgs(r *request.Request, allowance int64, wanted func() (bool, error)) error {
	data := bulkyArgs(r)
	if data == nil {
		return nil
	}
	ok, err := wanted()
	if !ok || err != nil {
		return err
	}
	r.BulkyArgs, err = l.storeBulk(r.Subject, data, allowance)
	return err
}

// ErrArgsLost means that a request's stored arguments are damaged or erased.
var ErrArgsLost = errors.New("the request's arguments cannot be read")

// LoadArgs gives a request its whole call and plan. It may be slow, so it is never used in a write.
func (tx *ReadTx) LoadArgs(r *request.Request) error {
	if r.Body == nil {
		return ErrArgsLost
	}
	if r.BulkyArgs == "" {
		return nil
	}
	var whole args
	if json.Unmarshal(tx.bulk(r.BulkyArgs), &whole) != nil {
		return ErrArgsLost
	}
	r.Body.Call, r.Body.Plan = whole.Call, whole.Plan
	return nil
}

// Result is an effect's result, ready to be given to its request.
type Result struct {
	small json.RawMessage
	bulk  string
}

var (
	tooDeep   = withheld("the result is nested too deeply to be kept; ask for less")
	tooMuch   = withheld("the result is large, and the broker holds as much for you as it may; the request itself was carried out")
	notStored = withheld("the result could not be stored; the request itself was carried out")
	gone      = withheld(fmt.Sprintf("a result of over %d KiB is kept for at most %s, and this one is gone", MaxInRow>>10, display.FormatSpan(KeepBulk)))
)

func withheld(why string) json.RawMessage {
	data, _ := json.Marshal(map[string]string{"withheld": why}) // Strings always encode.
	return data
}

// StoreResult encodes a result, and stores it apart if it is bulky. One that cannot be kept is
// replaced by a note that says why, since the outcome must be recorded all the same.
func (l *Ledger) StoreResult(subject string, value any, allowance int64) Result {
	if value == nil {
		return Result{}
	}
	data, err := json.Marshal(value)
	if err != nil {
		return Result{small: notStored}
	}
	if _, cut := strictjson.Prune(data, maxDepth); cut {
		return Result{small: tooDeep}
	}
	if len(data) <= MaxInRow {
		return Result{small: data}
	}
	id, err := l.storeBulk(subject, data, allowance)
	switch {
	case errors.Is(err, ErrTooMuchStored):
		return Result{small: tooMuch}
	case err != nil:
		return Result{small: notStored}
	}
	return Result{bulk: id}
}

// SetResult gives a request a result, unless that is the zero one. The next Move or Postpone saves it.
func (tx *Tx) SetResult(r *request.Request, result Result, origin *client.Origin) {
	if r.Body == nil || result.small == nil && result.bulk == "" {
		return
	}
	tx.endBulk(r.BulkyResult, unwanted)
	if r != tx.unsaved { // That is charged for its whole row.
		tx.Charge(r.Subject, max(len(result.small)-len(r.Body.Result), 0))
	}
	r.Body.Result, r.BulkyResult, r.Body.Origin = result.small, result.bulk, origin
}

// LoadResult gives a request its bulky result, if it has one. It may be slow, so it is never used in a write.
func (tx *ReadTx) LoadResult(r *request.Request) {
	if r.Body == nil || r.BulkyResult == "" {
		return
	}
	r.Body.Result = tx.bulk(r.BulkyResult)
	if r.Body.Result == nil {
		r.Body.Result = gone
	}
}

// inRow returns the body as its request's row holds it.
func inRow(r *request.Request) *request.Body {
	b := r.Body
	row := *b
	if r.BulkyResult != "" {
		row.Result = nil
	}
	refused := r.Status.Refused()
	if refused {
		row.Message = display.Cut(b.Message, maxMessage)
		row.Untraced = b.Untraced[:min(len(b.Untraced), 1)]
	}
	if refused || r.BulkyArgs != "" {
		shorten(&row)
	}
	return &row
}

// shorten keeps of the call and the plan only what deciding it again would need, and only if that is little.
func shorten(b *request.Body) {
	spec, _ := action.Lookup(b.Call.Action)
	kept, room := action.Args{}, maxKept
	if b.Plan != nil {
		b.Plan = &request.Plan{Resolved: b.Plan.Resolved}
		// guard "shares: a refusal stores little"
		if resolvedSize(b.Plan.Resolved) > room || encodedSize(b.Plan.Resolved) > room {
			b.Plan.Resolved, b.Trimmed = action.Resolved{Amount: b.Plan.Amount}, true
		}
		room -= encodedSize(b.Plan.Resolved)
	}
	for _, arg := range spec.Args {
		values := b.Call.Args[arg.Name]
		if values == nil || arg.Kind.Free() || size(values) > room {
			continue
		}
		if n := encodedSize(values); n <= room {
			kept[arg.Name] = values
			room -= n
		}
	}
	b.Call.Args = kept
}

// encodedSize is the length of a value's JSON, in which one character can take six bytes.
func encodedSize(value any) int {
	data, _ := json.Marshal(value) // It holds only strings and numbers.
	return len(data)
}

// resolvedSize is about the least that r's JSON can take, found without reading its strings.
func resolvedSize(r action.Resolved) int {
	n := len(r.Resource) + size(r.Destinations) + size(r.Releases) + size(r.Secrets)
	for name, fact := range r.Facts {
		n += len(name) + len(fact) + 6
	}
	for name, values := range r.Attributes {
		n += len(name) + size(values) + 3*len(values) + 6
	}
	return n
}

func size(values []string) (n int) {
	for _, value := range values {
		n += len(value)
	}
	return n
}

// Quote works out how the log will hold a new request's arguments. That reads all
// of them, so a caller whose request may be large does it before the write.
func (l *Ledger) Quote(r *request.Request) {
	spec, _ := action.Lookup(r.Body.Call.Action)
	r.Quoted = map[string]any{}
	quote := func(name string, values action.Values, free bool) {
		switch {
		case values == nil:
		case !free && size(values) <= maxLogged:
			r.Quoted[name] = values
		default:
			r.Quoted[name] = l.digested(values)
		}
	}
	for _, arg := range spec.Args {
		quote(arg.Name, r.Body.Call.Args[arg.Name], arg.Kind.Free())
	}
	for name, values := range r.Logged {
		quote(name, values, false)
	}
}

// quoteLess leaves a refused request maxLogged bytes for all of its quoted arguments together.
func (l *Ledger) quoteLess(r *request.Request) {
	spec, _ := action.Lookup(r.Body.Call.Action)
	var names []string
	for _, arg := range spec.Args {
		names = append(names, arg.Name)
	}
	room := maxLogged
	for _, name := range slices.AppendSeq(names, maps.Keys(r.Logged)) {
		values, quoted := r.Quoted[name].(action.Values)
		if !quoted {
			continue
		}
		if n := encodedSize(values); n <= room {
			room -= n
		} else {
			r.Quoted[name] = l.digested(values)
		}
	}
}

func (l *Ledger) digested(values action.Values) audit.Text {
	return audit.Text{Length: size(values), Digest: l.Digest("text", values)}
}
