// Package files is fs.read, fs.write and fs.delete, below a workspace's root.
//
// Inspect follows links to learn where a path really leads, and the gate judges
// that before anything there is opened. From then on the broker walks to that very
// path and follows no link, so whatever is swapped in between gains nothing.
package files

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"runtime"
	"syscall"

	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/effect"
	"countersign/pkg/action"
)

const (
	maxBytes = "max_bytes"
	// maxContent is the most that is held in memory, and so returned, written or shown, whatever a grant allows.
	maxContent = 4 << 20
)

// Effects returns the three effects, by action.
func Effects() map[string]effect.Effect {
	return map[string]effect.Effect{"fs.read": Read{}, "fs.write": Write{}, "fs.delete": Delete{}}
}

// name returns the provisional plan of a call: its path, with no link followed.
func name(job effect.Job) (request.Plan, error) {
	plan := request.Plan{Provisional: true}
	if !supported {
		return plan, effect.Refuse(reasons.NotSupported, "%s needs Linux, and this broker runs on %s", job.Call.Action, runtime.GOOS)
	}
	if job.Root == "" {
		return plan, effect.Refuse(reasons.WorkspaceUnavailable, "you have no workspace; ask an administrator for one")
	}
	var err error
	plan.Resource, err = relativeTo(job.Root, job.Call.Args.Get("path"))
	return plan, err
}

// examiner fills in the plan of an admitted call from what is at its location. The limit is the grant's max_bytes.
type examiner func(plan *request.Plan, at *location, limit int64) error

// inspect finds where a named path leads and, if the gate admits that, examines it.
// A path that the caller may not use is denied alike, whatever is on the disk.
func inspect(job effect.Job, named request.Plan, verb string, lastLink bool, examine examiner) (request.Plan, error) {
	trail, err := follow(job.Root, named.Resource, lastLink)
	var plan request.Plan
	plan.Resource, plan.Measures = trail[len(trail)-1], named.Measures
	if err != nil {
		return plan, refusalAlong(job, trail, err)
	}
	options, err := job.Gate.Admit(plan.Resolved)
	if err != nil {
		return plan, err
	}
	plan.Summary = verb + " " + display.Cut(plan.Resource, 100) + " in workspace " + job.Caller.Workspace
	plan.Preview = []request.Field{{Label: "Workspace", Value: job.Caller.Workspace + " (" + job.Root + ")"}, {Label: "Path", Value: plan.Resource}}
	if named.Resource != plan.Resource {
		plan.Preview = append(plan.Preview, request.Field{Label: "Through a link", Value: named.Resource})
	}
	at, err := walkAdmitted(job.Root, plan.Resource)
	if err != nil {
		return plan, refusalAlong(job, trail, err)
	}
	defer at.close()
	if err := examine(&plan, at, options.Ceilings[maxBytes]); err != nil {
		return plan, refusalAlong(job, trail, err)
	}
	return plan, nil
}

// refusalAlong is refusal for an error at the end of a trail of links. The error would reveal where each
// link leads, so a caller who may not use one of them gets the gate's denial instead.
func refusalAlong(job effect.Job, trail []string, err error) error {
	for _, spelling := range trail {
		if _, denial := job.Gate.Admit(action.Resolved{Resource: spelling}); denial != nil {
			return denial
		}
	}
	return refusal(err)
}

// walkAdmitted walks to a path that was admitted as a real one, and so must lead through no link.
func walkAdmitted(root, resource string) (*location, error) {
	at, err := walk(root, resource)
	if err == nil && at.leaf != nil && at.leaf.isLink() && !at.found() {
		at.close()
		return nil, errChanged
	}
	return at, err
}

// refusal turns an error that left the disk unchanged into a *effect.Refusal. Its message quotes no path.
func refusal(err error) error {
	if _, refused := errors.AsType[*effect.Refusal](err); refused || err == nil {
		return err
	}
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return effect.Refuse(reasons.Interrupted, "it was stopped, and nothing was changed")
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return effect.Refuse(reasons.NoAccess, "the broker's account may not do that there; ask the folder's owner to give it access")
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return effect.Refuse(reasons.DiskFull, "the workspace's disk is full, and nothing was changed")
	case errors.Is(err, syscall.ENOTEMPTY):
		return errNotEmpty
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ELOOP), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EISDIR):
		return errChanged
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	slog.Warn("a workspace's disk failed", "error", errno.Error())
	return effect.Refuse(reasons.DiskError, "the workspace's disk failed, and nothing was changed; try again, or tell an administrator")
}
