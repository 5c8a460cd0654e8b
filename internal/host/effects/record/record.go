// Package record is record.read and note.write. Records come from sources that
// only the broker reads; notes are kept in the ledger, and sources never change.
package record

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"countersign/internal/host/config"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/workspace/records"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

const maxNotes = 100 // of one subject, on one record

// Tables serves the policy's [records] tables.
type Tables struct {
	effect.NoFacts
	Config  *config.Config
	Ledger  *ledger.Ledger
	Workers *supervisor.Supervisor
}

type note struct {
	Request string    `json:"request"`
	By      string    `json:"by"`
	At      time.Time `json:"at"`
	Text    string    `json:"text"`
}

func notes(resource string) ledger.Personal[note] { return ledger.Personal[note]("notes " + resource) }

// nameRecord does not look the record up, so a call that is denied learns nothing of whether it exists.
func nameRecord(job effect.Job, verb string) (request.Plan, error) {
	resource := job.Call.Args.Get("resource")
	table, key, _ := strings.Cut(resource, "/")
	plan := request.Plan{Summary: verb + " record " + resource, Preview: []request.Field{{Label: "Record", Value: resource}}}
	plan.Resource = resource
	if job.Table == nil || key == "" || key != strings.TrimSpace(key) {
		return plan, effect.Refuse(reasons.NotFound, "a record is named TABLE/KEY, with a table that the policy has")
	}
	plan.Values = []request.Value{{Arg: "resource", Text: key, Also: []string{resource}, Noun: table, Target: true}}
	if number, ok := strings.CutPrefix(key, "#"); ok { // People leave the sign out.
		plan.Values[0].Text, plan.Values[0].Also = number, []string{key, resource}
	}
	if text := job.Call.Args.Get("text"); text != "" {
		plan.Preview = append(plan.Preview, request.Field{Label: "Note", Value: text})
		plan.Values = append(plan.Values, request.Value{Arg: "text", Text: text})
	}
	return plan, nil
}

// Check reports what is wrong with a table's source, for an administrator.
func (t *Tables) Check(ctx context.Context, r *policy.Records) error {
	fields, err := query(t, r, func(store records.Remote, src records.Source) ([]string, error) { return store.Check(ctx, src) })
	if err != nil && !errors.Is(err, records.ErrRecord) {
		return err
	}
	for _, name := range slices.Concat(r.Sensitive, r.Trusted) {
		top, _, _ := strings.Cut(name, ".")
		switch {
		case slices.Contains(fields, name):
		case isCSV(r):
			return noColumn(r, name, fields)
		case !slices.Contains(fields, top):
			err = errors.Join(err, warning(fmt.Sprintf("%s has no top-level field %q; unless it is nested, correct the name", r.Source, name)))
		}
	}
	return errors.Join(err, t.checkPhones(ctx, r))
}

// warning is a problem that leaves the source readable, as records.ErrRecord does.
type warning string

func (d warning) Error() string { return string(d) }
func (warning) Unwrap() error   { return records.ErrRecord }

func isCSV(r *policy.Records) bool {
	path := strings.ToLower(r.Source)
	return r.Query == "" && !strings.HasSuffix(path, ".jsonl") && !strings.HasSuffix(path, ".ndjson")
}

func noColumn(r *policy.Records, name string, fields []string) error {
	return fmt.Errorf("%s has no column %q; its columns are %s", r.Source, name, strings.Join(fields, ", "))
}

// checkColumns refuses a flat row that lacks a sensitive column, which would otherwise be exposed under its real name.
func (t *Tables) checkColumns(ctx context.Context, r *policy.Records, row map[string]any) error {
	i := slices.IndexFunc(r.Sensitive, func(name string) bool { _, ok := row[name]; return !ok })
	if i < 0 || r.Query == "" && !isCSV(r) {
		return nil
	}
	if isCSV(r) { // The row may only be shorter than the header.
		if err := t.Check(ctx, r); !errors.Is(err, records.ErrRecord) {
			return err
		}
		return nil
	}
	for _, value := range row {
		switch value.(type) {
		case map[string]any, []any:
			return nil
		}
	}
	return noColumn(r, r.Sensitive[i], slices.Sorted(maps.Keys(row)))
}

// find returns a record, and the name that it has. Shops write a sign before an order's number, and people leave that
// out. So a key is also tried with it, if the caller's grant is the same for both names.
func (t *Tables) find(ctx context.Context, job effect.Job) (fields map[string]any, resource string, err error) {
	table, key, _ := strings.Cut(job.Plan.Resource, "/")
	get := func(key string) (map[string]any, error) {
		return query(t, job.Table, func(store records.Remote, src records.Source) (map[string]any, error) {
			return store.Lookup(ctx, src, key)
		})
	}
	fields, err = get(key)
	signed := action.Resolved{Resource: table + "/#" + key}
	if !errors.Is(err, records.ErrNotFound) || strings.HasPrefix(key, "#") {
		return fields, job.Plan.Resource, err
	}
	_, denial := job.Gate.Admit(signed)
	// guard "records: another spelling needs the same grant"
	if denial != nil || job.Gate.Match(signed).ID != job.Gate.Match(job.Plan.Resolved).ID {
		return nil, "", err
	}
	fields, err = get("#" + key)
	return fields, signed.Resource, err
}

// lookup is find, with errors that are for the agent.
func (t *Tables) lookup(ctx context.Context, job effect.Job) (fields map[string]any, resource string, err error) {
	table, _, _ := strings.Cut(job.Plan.Resource, "/")
	r := job.Table
	fields, resource, err = t.find(ctx, job)
	if err == nil {
		err = t.checkColumns(ctx, r, fields)
	}
	switch {
	case errors.Is(err, records.ErrNotFound):
		return nil, "", effect.Refuse(reasons.NotFound, "there is no such record")
	case err != nil:
		slog.Error("a record cannot be read", "table", table, "error", err)
		return nil, "", effect.Refuse(reasons.SourceUnreadable, "the record cannot be read; an administrator should run 'countersign-broker policy check'")
	}
	return fields, resource, nil
}

// Read is the effect of record.read.
type Read struct{ *Tables }

// Name implements effect.Effect.
func (Read) Name(job effect.Job) (request.Plan, error) {
	return nameRecord(job, "read")
}

// Perform returns the record's fields, and its notes, which are never trusted.
func (e Read) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	fields, resource, err := e.lookup(ctx, job)
	if err != nil {
		return effect.Outcome{}, err
	}
	addCallingCode(job.Table, fields)
	result := map[string]any{"resource": resource, "fields": fields}
	err = e.Ledger.Read(func(tx *ledger.ReadTx) error {
		result["notes"] = notes(resource).All(tx)
		return nil
	})
	if err != nil {
		return effect.Outcome{}, effect.Refuse(reasons.SourceUnreadable, "the record's notes cannot be read; ask again, as a new request")
	}
	seen := &effect.Observation{Effect: client.Confirmed, Message: "the record was read"}
	declared := job.Table.Fields
	// guard "records: rows that disagree trust nothing"
	if isCSV(job.Table) && slices.ContainsFunc(declared.Trusted, func(name string) bool { return records.Disputed(fields, name) }) {
		declared.Trusted, seen.Message = nil, "the record was read, but its rows disagree, so none of it is trusted"
	}
	return effect.Outcome{Result: result, Fields: declared, Under: "fields", Seen: seen}, nil
}

// Observe is called only for a read whose result was lost.
func (Read) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.Refuse(reasons.Interrupted, "the broker stopped during the read; ask again, as a new request")
}

// Note is the effect of note.write.
type Note struct{ *Tables }

// Name implements effect.Effect.
func (Note) Name(job effect.Job) (request.Plan, error) {
	return nameRecord(job, "add a note to")
}

// Perform appends the note.
func (e Note) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	_, resource, err := e.lookup(ctx, job)
	if err != nil {
		return effect.Outcome{}, err
	}
	stored := notes(resource)
	return effect.Outcome{}, e.Ledger.Write(func(tx *ledger.Tx) error {
		own := slices.DeleteFunc(stored.All(tx), func(n note) bool { return n.By != job.Caller.Subject })
		if len(own) >= maxNotes {
			return effect.Refuse(reasons.TooManyNotes, "you have put %d notes on this record, which is the most", maxNotes)
		}
		stored.Put(tx, fmt.Sprintf("%020d %s", tx.Seq, job.ID), note{job.ID, job.Caller.Subject, tx.Now, job.Call.Args.Get("text")})
		return nil
	})
}

// Observe looks for the note. It is written in one transaction, so if it is not there it never will be.
func (e Note) Observe(_ context.Context, job effect.Job) (seen effect.Observation, err error) {
	err = e.Ledger.Read(func(tx *ledger.ReadTx) error {
		for _, resource := range []string{job.Plan.Resource, strings.Replace(job.Plan.Resource, "/", "/#", 1)} {
			if i := slices.IndexFunc(notes(resource).All(tx), func(n note) bool { return n.Request == job.ID }); i >= 0 {
				seen.Effect, seen.Result = client.Confirmed, map[string]any{"resource": resource, "note": i + 1}
				return nil
			}
		}
		return effect.Refuse(reasons.Interrupted, "the note was not written; ask again, as a new request")
	})
	return seen, err
}
