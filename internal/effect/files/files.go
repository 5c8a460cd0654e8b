// Package files is fs.read, fs.write and fs.delete, below a workspace's root.
//
// Resolve follows links to learn where a path really leads, and the policy
// judges that. Perform walks to that very path and follows none, so whatever is
// swapped in between gains nothing.
package files

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"runtime"
	"slices"
	"syscall"
	"time"

	"countersign/internal/effect"
	"countersign/internal/operator"
	"countersign/internal/plain"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

const (
	maxBytes = "max_bytes"
	// maxContent is the most that is held in memory, and so returned, written or shown, whatever a grant allows.
	maxContent = 4 << 20
)

func rootOf(job effect.Job) (string, error) {
	w := job.Policy.Workspaces[job.Caller.Workspace]
	if !supported {
		return "", effect.Refuse("not_supported", "%s needs Linux, and this broker runs on %s", job.Call.Action, runtime.GOOS)
	} else if w == nil {
		return "", effect.Refuse("workspace_unavailable", "you have no workspace; ask an administrator for one")
	}
	return w.Root, nil
}

// decide is what the policy would say of a path, with every limit applied. It only ever withholds: the claim decides.
func decide(job effect.Job, resource string) policy.Decision {
	return job.Policy.Decide(job.Caller, job.Call.Action, action.Resolved{Resource: resource}, time.Now())
}

// resolve finds where the call's path leads and, if the caller may use that, has inspect fill in the plan.
// A path that it may not use gets a bare plan, which the broker denies alike whatever is on the disk.
func resolve(job effect.Job, verb string, lastLink bool, inspect func(plan *effect.Plan, at *place, limit int64) error) (plan effect.Plan, err error) {
	root, err := rootOf(job)
	if err != nil {
		return plan, err
	}
	asked, err := below(root, job.Call.Args.Get("path"))
	if err != nil {
		return plan, err
	}
	at, trail, err := follow(root, asked, lastLink)
	if plan.Resource = trail[len(trail)-1]; err == nil {
		defer at.close()
		d := decide(job, plan.Resource)
		if d.Verdict == policy.Deny {
			return plan, nil
		}
		plan.Summary = verb + " " + plain.Cut(plan.Resource, 100) + " in workspace " + job.Caller.Workspace
		plan.Preview = []operator.Field{{Label: "Workspace", Value: job.Caller.Workspace + " (" + root + ")"}, {Label: "Path", Value: plan.Resource}}
		if asked != plan.Resource {
			plan.Preview = append(plan.Preview, operator.Field{Label: "Through a link", Value: asked})
		}
		if err = inspect(&plan, at, d.Options.Ceilings[maxBytes]); err == nil {
			return plan, nil
		}
	}
	// What went wrong also tells of each link on the way.
	if i := slices.IndexFunc(trail, func(p string) bool { return decide(job, p).Verdict == policy.Deny }); i >= 0 {
		return effect.Plan{Resolved: action.Resolved{Resource: trail[i]}}, nil
	}
	return plan, refusal(err)
}

// revisit walks to the path that was decided on.
func revisit(job effect.Job) (*place, error) {
	root, err := rootOf(job)
	if err != nil {
		return nil, err
	}
	at, err := reach(root, job.Plan.Resource)
	if err == nil && at.leaf != nil && at.leaf.isLink() && !at.found() {
		at.close()
		return nil, errChanged
	}
	return at, err
}

// refusal words an error after which nothing has changed. It repeats no path.
func refusal(err error) error {
	if _, refused := errors.AsType[*effect.Refusal](err); refused || err == nil {
		return err
	}
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return effect.Refuse("interrupted", "it was stopped, and nothing was changed")
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return effect.Refuse("no_access", "the broker's account may not do that there; ask the folder's owner to give it access")
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return effect.Refuse("disk_full", "the workspace's disk is full, and nothing was changed")
	case errors.Is(err, syscall.ENOTEMPTY):
		return errNotEmpty
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ELOOP), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EISDIR):
		return errChanged
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	slog.Warn("a workspace's disk failed", "error", errno.Error())
	return effect.Refuse("disk_error", "the workspace's disk failed, and nothing was changed; try again, or tell an administrator")
}
