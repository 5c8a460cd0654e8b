package plugin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/tools"
	"countersign/pkg/audit"
)

// A trial runs code that nobody has approved, from a folder that the agent may be unable to read.
// So its refusals are fixed texts, and the cause goes only to the broker's own log.
var (
	errUnpinnable = effect.Refuse(reasons.InvalidPlugin, "its code cannot be pinned: the broker must be able to read the whole folder, of at most %d files and %d MiB, "+
		"with no link that leaves it; the command is a compiled program below /usr, or ./NAME in the folder; "+
		"for a script, name its interpreter first, as in: node index.js; an administrator finds the cause in the broker's log", maxFiles, maxBytes>>20)
	errNoTools = effect.Refuse(reasons.InvalidPlugin, "it did not list its tools in a trial run, and was not pinned: the command must serve MCP on stdio within %v, with no network, "+
		"and offer at most %d tools; an administrator finds the cause in the broker's log", startTimeout, tools.MaxTools)
)

// maxLogged is the most of a plugin's own words, or of its files' names, in one field of the broker's log.
const maxLogged = 600

func forLog(text string) string { return display.Line(display.Cut(text, maxLogged)) }

var errNoAnswer = effect.Refuse(reasons.InvalidPlugin, "it did not list its tools, and was not pinned: the URL must answer Streamable HTTP within %v, take the secrets that the policy gives the plugin, "+
	"and have an address that is public or that the grant names; an administrator finds the cause in the broker's log", startTimeout)

// try fills in the code and the tools from a trial run, which has neither secrets nor a workspace. A remote server lists
// nothing without its secrets, so it gets those. The grant is the one that admitted the job. Nothing of the trial is left when it returns.
func (h *Host) try(ctx context.Context, job effect.Job, grant *effect.Match, terms *Terms) error {
	if terms.URL == "" && !hasSandbox() {
		return errNoSandbox
	}
	release, err := h.trials.acquire(ctx, job.Caller.Subject)
	if err != nil {
		return err
	}
	defer release()
	if err := h.recordTrial(ctx, job, grant); err != nil {
		return err
	}

	l := launch{hide: sandbox.RealPaths(job.Hidden, job.Roots), offline: true}
	values := map[string]string{}
	for _, b := range terms.Secrets {
		values[b.Name] = "withheld-until-approved" // Many servers will not start without one.
		if terms.URL != "" {
			values[b.Name], err = h.secrets.Read(context.WithoutCancel(ctx), job.Secrets[b.Name])
		}
		if err != nil {
			slog.Warn("a plugin's secret cannot be read", "secret", b.Name, "error", forLog(err.Error()))
			return errNoAnswer
		}
		l.give(terms.Setup, job.Secrets[b.Name], values[b.Name])
	}
	if terms.Network {
		l.network = h.network.Network(job.Caller)
	}
	return refusalOf(ctx, job, terms, h.list(ctx, terms, l, values))
}

func hasSandbox() bool {
	r := sandbox.Probe()
	if r.Level < sandbox.Full || !r.Usable() {
		slog.Warn("plugins need the full sandbox", "problems", r.Problems) // A service may lack what a shell on its host has.
		return false
	}
	return true
}

// listError is a plugin that started, and did not list its tools.
type listError struct{ cause, stderr string }

func (e listError) Error() string { return e.cause + "; " + e.stderr }

// list runs a plugin only to fill in its code and its tools. Its error holds none of the secrets' values.
func (h *Host) list(ctx context.Context, terms *Terms, l launch, secrets map[string]string) error {
	limited, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	p, err := h.start(limited, terms.Setup, l)
	if err != nil {
		return cmp.Or(limited.Err(), err) // A timeout here is the host's fault, not the plugin's.
	}
	defer context.AfterFunc(limited, p.stop)()
	terms.Code = p.code
	err = p.open(limited)
	if err == nil {
		terms.Tools, err = p.tools(limited)
	}
	p.end()
	hide := tools.Scrubber(secrets)
	if err != nil {
		return listError{forLog(hide.String(err.Error())), forLog(hide.String(string(p.stderr)))}
	}
	placeholders := terms.URL == "" && l.offline
	for _, definition := range terms.Tools {
		// guard "plugins: no secret is pinned"
		if !placeholders && hide.String(string(definition)) != string(definition) {
			return listError{cause: "a tool's definition holds one of its secrets"}
		}
	}
	return nil
}

// refusalOf logs why a trial failed, and returns what the agent may learn of that.
func refusalOf(ctx context.Context, job effect.Job, terms *Terms, err error) error {
	unlisted, started := errors.AsType[listError](err)
	switch {
	case err == nil || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded):
		return cmp.Or(ctx.Err(), err)
	case started:
		slog.Warn("a plugin did not list its tools", "request", job.ID, "error", unlisted.cause, "stderr", strings.TrimSpace(unlisted.stderr))
		if terms.URL != "" {
			return errNoAnswer
		}
		// guard "plugins: a trial's words stay from the agent"
		return errNoTools
	}
	slog.Warn("a plugin cannot be tried", "request", job.ID, "error", forLog(err.Error()))
	if errors.As(err, new(codeError)) {
		return errUnpinnable
	}
	return unavailable(err, "the plugin did not start; an administrator should read the broker's log")
}

// recordTrial logs a trial before it starts. It may have waited in the queue, so what admitted it is checked again.
func (h *Host) recordTrial(ctx context.Context, job effect.Job, grant *effect.Match) error {
	who := job.Caller
	return h.ledger.Write(func(tx *ledger.Tx) error {
		switch {
		case tx.Killed(who.Subject):
			return &effect.Refusal{Reason: reasons.Killed}
		case !grant.NotAfter.IsZero() && tx.Now.After(grant.NotAfter):
			return &effect.Refusal{Reason: reasons.GrantExpired}
		case tx.Policy != job.Version:
			return &effect.Refusal{Reason: reasons.Stale}
		case who.Run != "" && ledger.Runs.Get(tx, who.Run) == nil:
			return &effect.Refusal{Reason: reasons.RunEnded}
		case ctx.Err() != nil:
			return ctx.Err()
		}
		tx.Append(audit.Record{
			Type: audit.Plugin, Reason: "trial", Request: job.ID, Subject: who.Subject, Purpose: who.Purpose, Run: who.Run,
			Action: job.Call.Action, Detail: map[string]string{"plugin": job.Call.Args.Get("name")},
		})
		return nil
	})
}
