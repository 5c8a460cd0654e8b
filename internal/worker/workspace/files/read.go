package files

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/client"
)

// maxEntries bounds the names that one listing looks at.
const maxEntries = 10_000

// Read is the effect of fs.read. It marks no field of its result as trusted.
type Read struct{}

// Name implements effect.Effect.
func (Read) Name(job effect.Job) (request.Plan, error) { return name(job) }

// Inspect reads no content.
func (Read) Inspect(_ context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	return inspect(job, named, "read", true, func(_ *request.Plan, at *location, limit int64) error {
		if !at.found() {
			return errNotFound
		}
		if at.leaf.IsDir() {
			return nil
		}
		return at.checkRegular(min(limit, maxContent))
	})
}

// Perform returns a file's content, or a folder's listing.
func (Read) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	at, err := walkAdmitted(job.Root, job.Plan.Resource)
	if err != nil {
		return effect.Outcome{}, refusal(err)
	}
	defer at.close()
	limit := min(job.Options.Ceilings[maxBytes], maxContent)
	result := map[string]any{"path": job.Plan.Resource}
	switch {
	case !at.found():
		err = errChanged
	case at.leaf.IsDir():
		result["entries"], result["truncated"], err = list(ctx, job, at.leaf, limit)
	default:
		var s snapshot
		s, err = at.load(ctx, limit)
		result["size"], result["sha256"] = s.size, s.state
		if isText(s.content) {
			result["content"] = string(s.content)
		} else {
			result["content_base64"] = base64.StdEncoding.EncodeToString(s.content)
		}
	}
	if err != nil {
		return effect.Outcome{}, refusal(err)
	}
	return effect.Outcome{Result: result, Seen: &effect.Observation{Effect: client.Confirmed, Message: "it was read"}}, nil
}

// Observe is called only for a read whose result was lost.
func (Read) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.Refuse(reasons.Interrupted, "the broker stopped during the read; ask again")
}

type entry struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// list returns the entries that the caller could ask for, since a name can itself be a secret.
func list(ctx context.Context, job effect.Job, pinned *node, limit int64) (entries []entry, truncated bool, err error) {
	dir, err := pinned.open()
	if err != nil {
		return nil, false, err
	}
	defer dir.close()
	all, err := dir.file.ReadDir(maxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	slices.SortFunc(all, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	resources := make([]string, len(all))
	for i, e := range all {
		resources[i] = path.Join(job.Plan.Resource, e.Name())
	}
	admitted, err := job.Gate.AdmitsEach(resources)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, false, err
	}
	entries = []entry{}
	for i, e := range all {
		if !admitted[i] || !validName(e.Name()) {
			continue
		}
		limit -= int64(len(e.Name()))
		if limit < 0 {
			return entries, true, nil
		}
		entries = append(entries, entry{e.Name(), typeOf(e.Type())})
	}
	return entries, len(all) > maxEntries, nil
}

func typeOf(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return "file"
	case mode.IsDir():
		return folder
	case mode&fs.ModeSymlink != 0:
		return "link"
	}
	return "special"
}
