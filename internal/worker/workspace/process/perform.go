package process

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"

	"countersign/internal/request/reasons"
	"countersign/internal/text/redact"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/client"
)

// maxOutput keeps an answer within one message, even if JSON escapes every byte.
const maxOutput = 1 << 20

var (
	errTimeout     = errors.New("timeout")
	errDisk        = errors.New("disk")
	errOutput      = errors.New("output")
	errInterrupted = effect.Refuse(reasons.Interrupted, "it was stopped before it began, and nothing ran")
)

// Perform implements effect.Effect. Once the program has started the outcome is done, however it
// ends. It is never confirmed, since nothing is read back of what the program did.
func (s Spawn) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	result, err := s.perform(ctx, job)
	if err == nil {
		seen := &effect.Observation{Effect: client.Unconfirmed, Message: result.message(), Detail: result.detail()}
		return effect.Outcome{Result: result, Seen: seen}, nil
	}
	_, refused := errors.AsType[*effect.Refusal](err)
	denial, denied := errors.AsType[*effect.Denial](err)
	switch {
	case refused:
	case errors.Is(err, errRunLost): // It may have run, so this is no refusal.
	case denied:
		err = effect.Refuse(denial.Reason(), "no grant allows the program any longer, so nothing ran; 'countersign-request grants' lists what you may ask for")
	case ctx.Err() != nil:
		err = errInterrupted
	case errors.Is(err, sandbox.ErrUnavailable):
		err = errNoSandbox
	default:
		slog.Warn("cannot start a program", "request", job.ID, "error", err)
		err = effect.Refuse(reasons.NotStarted, "the program could not be started, and nothing ran; a script needs a #! line, and the broker's log has the cause")
	}
	return effect.Outcome{}, err
}

// perform returns an error only if nothing ran, or with errRunLost.
func (s Spawn) perform(ctx context.Context, job effect.Job) (Result, error) {
	l := &launch{ctx: ctx, job: job, host: s.Host, freeze: true}
	defer l.close()
	if err := l.prepare(); err != nil {
		return Result{}, err
	}
	if !l.unchanged() {
		return Result{}, effect.Refuse(reasons.Stale, "the program, or a file that it names, changed after the decision, so nothing ran; submit it again if it is still wanted")
	}
	scrubber, err := l.addSecrets()
	if err != nil {
		return Result{}, err
	}
	l.spec.DefaultEnv(job.Options.Words["environment"]...)
	if job.Options.Flags["home"] {
		l.spec.DefaultEnv("HOME=" + space.Home)
	}
	l.spec.DefaultEnv("PATH="+Path, "HOME=/tmp", "LANG=C.UTF-8")
	return l.run(int(min(job.Options.Ceilings["max_output"], maxOutput)), &scrubber)
}

// run returns when the whole tree is gone.
func (l *launch) run(allowance int, scrubber *redact.Scrubber) (r Result, err error) {
	ctx, stop := context.WithCancelCause(l.ctx)
	defer stop(nil)
	input := l.job.Call.Args.Get("stdin")
	var ours, theirs [3]*os.File
	closeAll := func(files *[3]*os.File) {
		for _, f := range files {
			_ = f.Close() // Some are nil, or closed already.
		}
	}
	defer closeAll(&ours)
	defer closeAll(&theirs)
	var errs [3]error
	if input != "" {
		theirs[0], ours[0], errs[0] = os.Pipe()
	}
	ours[1], theirs[1], errs[1] = os.Pipe()
	ours[2], theirs[2], errs[2] = os.Pipe()
	if err := errors.Join(errs[:]...); err != nil {
		return r, err
	}

	out := &output{allowance: allowance, flooded: func() { stop(errOutput) }}
	var stdout, stderr stream
	var streams sync.WaitGroup
	if input != "" {
		streams.Go(func() {
			_, _ = io.WriteString(ours[0], input) // The program need not read it.
			_ = ours[0].Close()
		})
	}
	streams.Go(func() { stdout = out.collect(ours[1]) })
	streams.Go(func() { stderr = out.collect(ours[2]) })
	program := Program{
		Path: l.spec.Path, Dir: l.spec.Dir, Argv: l.spec.Argv, Env: l.spec.Env, Files: l.spec.Files,
		Stdin: theirs[0], Stdout: theirs[1], Stderr: theirs[2],
	}
	if l.workspace != nil {
		program.Workspace = l.workspace.folder
	}
	exit, err := l.host.Run(ctx, program)
	closeAll(&theirs)
	streams.Wait()
	if err != nil {
		return Result{}, err
	}

	r.ExitCode, r.Signal, r.Truncated = exit.Code, int(exit.Signal), stdout.size+stderr.size > allowance
	broken := exit.Signal != 0 || errors.Is(context.Cause(ctx), errOutput)
	ofStdout, ofStderr := out.shares(stdout, stderr)
	r.Stdout, r.Stderr = stdout.text(ofStdout, scrubber, broken), stderr.text(ofStderr, scrubber, broken)
	switch {
	case !exit.Stopped:
	case exit.TimedOut:
		r.Stopped = errTimeout.Error()
	case exit.OverDisk:
		r.Stopped = errDisk.Error()
	case errors.Is(context.Cause(ctx), errOutput):
		r.Stopped = errOutput.Error()
	default:
		r.Stopped = "canceled"
	}
	return r, nil
}
