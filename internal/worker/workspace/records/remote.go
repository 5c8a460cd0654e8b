package records

import (
	"context"

	"countersign/internal/worker/rpc"
)

var (
	lookup = rpc.Method[lookupCall, map[string]any]{Name: "look up", Errors: []error{ErrNotFound, ErrRecord}}
	check  = rpc.Method[Source, []string]{Name: "check", Errors: []error{ErrRecord}}
	phones = rpc.Method[phonesCall, map[string]uint32]{Name: "phones"}
)

type phonesCall struct {
	Source Source
	Fields []string
}

type lookupCall struct {
	Source Source
	Key    string
}

// Serve returns the handlers by which a worker answers a [Remote].
func Serve() []rpc.Handler {
	store := new(Store)
	return []rpc.Handler{
		lookup.Handle(func(ctx context.Context, c lookupCall) (map[string]any, error) {
			return store.Lookup(ctx, c.Source, c.Key)
		}),
		check.Handle(store.Check),
		phones.Handle(func(ctx context.Context, c phonesCall) (map[string]uint32, error) {
			return store.Phones(ctx, c.Source, c.Fields)
		}),
	}
}

// Remote is a [Store] in a worker.
type Remote struct{ Worker rpc.Target }

// Lookup is Store.Lookup.
func (r Remote) Lookup(ctx context.Context, src Source, key string) (map[string]any, error) {
	return lookup.Call(ctx, r.Worker, lookupCall{src, key})
}

// Check is Store.Check.
func (r Remote) Check(ctx context.Context, src Source) (fields []string, err error) {
	return check.Call(ctx, r.Worker, src)
}

// Phones is Store.Phones.
func (r Remote) Phones(ctx context.Context, src Source, fields []string) (map[string]uint32, error) {
	return phones.Call(ctx, r.Worker, phonesCall{src, fields})
}
