package files

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

// Write is the effect of fs.write.
type Write struct{}

func contentOf(args action.Args) ([]byte, error) {
	text, encoded := args["content"], args["content-base64"]
	if len(text)+len(encoded) != 1 {
		return nil, effect.Refuse(reasons.Invalid, `give either --content or --content-base64; for an empty file, --content ""`)
	}
	if len(text) == 1 {
		return []byte(text[0]), nil
	}
	content, err := base64.StdEncoding.DecodeString(encoded[0])
	if err != nil {
		return nil, effect.Refuse(reasons.Invalid, "--content-base64 is not standard, padded base64")
	}
	return content, nil
}

// Name measures the new content, so that the gate can deny too much of it unread.
func (Write) Name(job effect.Job) (request.Plan, error) {
	content, err := contentOf(job.Call.Args)
	if err != nil {
		return request.Plan{}, err
	}
	if strings.HasSuffix(job.Call.Args.Get("path"), "/") {
		return request.Plan{}, effect.Refuse(reasons.IsAFolder, "a path that ends in / is a folder; name a file, and its folders are made")
	}
	plan, err := name(job)
	plan.Measures = map[string]int64{maxBytes: int64(len(content))}
	return plan, err
}

// Inspect binds the old and the new content, and shows their difference.
func (Write) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	content, err := contentOf(job.Call.Args)
	if err != nil {
		return named, err
	}
	asked := job.Call.Args.Get("path")
	return inspect(job, named, "write", true, func(plan *request.Plan, at *location, limit int64) (err error) {
		old := snapshot{state: absent}
		limit = min(limit, maxContent)
		switch {
		case int64(len(content)) > limit:
			return errTooLarge
		case at.found():
			old, err = at.load(ctx, limit)
			if err != nil {
				return err
			}
		case at.leaf != nil:
			return effect.Refuse(reasons.NotAFolder, "part of that path is a file; choose another path")
		}
		size := int64(len(content))
		plan.Facts, plan.Measures = facts(old, hashOf(content)), map[string]int64{maxBytes: max(old.size, size)}
		plan.Summary += fmt.Sprintf(", %d bytes", size)
		plan.Preview = append(plan.Preview, describe("Now", old), describe("After", snapshot{state: plan.Facts["new"], size: size, access: old.access}))
		if len(at.names) > 1 {
			plan.Preview = append(plan.Preview, request.Field{Label: "New folders", Value: path.Join(at.names[:len(at.names)-1]...)})
		}
		plan.Preview = append(plan.Preview, difference(old.content, content))
		// Decoded, so that base64 hides no link from the trace.
		plan.Values = []request.Value{{Arg: "path", Text: asked, Also: []string{plan.Resource}, Target: true}, {Arg: "content", Text: string(content)}}
		return ctx.Err()
	})
}

// Perform writes a new file beside the old one and renames it, so a reader sees all of one or the other.
func (Write) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	content, err := contentOf(job.Call.Args)
	if err != nil || hashOf(content) != job.Plan.Facts["new"] {
		return effect.Outcome{}, errChanged
	}
	return change(ctx, job, func(at *location, old snapshot) (outcome effect.Outcome, err error) {
		err = inFolder(at.dir, at.names[:len(at.names)-1], func(dir *node) error {
			if err := replace(ctx, job, dir, content, old); err != nil {
				return err
			}
			outcome = syncAndConfirm(ctx, job, dir)
			return nil
		})
		return outcome, err
	})
}

// Observe implements effect.Effect.
func (Write) Observe(ctx context.Context, job effect.Job) (effect.Observation, error) {
	return observe(ctx, job)
}

// inFolder makes the folders below dir, and calls do with the last. If that fails, it removes those that it made.
func inFolder(dir *node, names []string, do func(*node) error) (err error) {
	if len(names) == 0 {
		return do(dir)
	}
	create, err := createModeIn(dir, true)
	if err != nil {
		return err
	}
	err = unix.Mkdirat(dir.fd(), names[0], uint32(create.mode))
	made := err == nil
	if !made && !errors.Is(err, fs.ErrExist) {
		return err
	}
	defer func() {
		if made && err != nil {
			_ = unix.Unlinkat(dir.fd(), names[0], unix.AT_REMOVEDIR) // If another has filled it, it stays.
		}
	}()
	next, err := openAt(dir.fd(), names[0], unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer next.close()
	if made {
		if err := create.finish(next); err != nil {
			return err
		}
		if err := dir.sync(); err != nil {
			return err
		}
	}
	return inFolder(next, names[1:], do)
}

func replace(ctx context.Context, job effect.Job, dir *node, content []byte, old snapshot) (err error) {
	name := path.Base(job.Plan.Resource)
	staging := stagingPrefix + rand.Text()
	create := createMode{mode: 0o600}
	if old.state == absent {
		create, err = createModeIn(dir, false)
		if err != nil {
			return err
		}
	}
	f, err := openAt(dir.fd(), staging, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, uint32(create.mode))
	if err != nil {
		return err
	}
	defer func() {
		f.close()
		if err != nil {
			_ = unix.Unlinkat(dir.fd(), staging, 0)
		}
	}()
	if old.state == absent {
		err = create.finish(f)
	} else {
		err = old.access.apply(f)
	}
	if err == nil {
		_, err = f.file.Write(content)
	}
	if err == nil {
		err = f.file.Sync()
	}
	if err != nil {
		return err
	}
	// Syncing is slow, so the old file is checked again, as late as it can be.
	at := &location{dir: dir, names: []string{name}}
	at.leaf, err = dir.child(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer at.leaf.close()
	if _, err := at.unchanged(ctx, job); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return unix.Renameat(dir.fd(), staging, dir.fd(), name)
}
