package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/disk"
	"countersign/internal/effect"
	"countersign/internal/ledger"
	"countersign/internal/plain"
	"countersign/internal/provenance"
	"countersign/internal/sandbox"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Install is the effect of plugin.install, plugin.update and plugin.enable.
type Install struct{ *Host }

// Resolve learns the tools from a trial run, which has neither secrets nor a workspace.
func (e Install) Resolve(ctx context.Context, job effect.Job) (effect.Plan, error) {
	plan, _, err := e.inspect(ctx, job)
	return plan, err
}

func (e Install) inspect(ctx context.Context, job effect.Job) (plan effect.Plan, terms Terms, err error) {
	name, verb := job.Call.Args.Get("name"), strings.TrimPrefix(job.Call.Action, "plugin.")
	plan.Resource, plan.Plugin = name, name
	if !policy.ValidName(name) {
		return plan, terms, effect.Refuse("invalid_plugin", "a plugin's name is up to 64 letters, digits and _ - . @")
	}
	old, err := e.lookup(name)
	switch {
	case err != nil:
		return plan, terms, err
	case verb == "install" && old != nil:
		return plan, terms, effect.Refuse("already_installed", "there is a plugin of that name; ask for plugin.update or plugin.enable")
	case verb != "install" && old == nil:
		return plan, terms, errNotInstalled
	case verb == "enable" && old.Disabled == "":
		return plan, terms, effect.Refuse("already_enabled", "the plugin is enabled; to pin new code, ask for plugin.update")
	case verb == "enable":
		terms.Setup = old.Setup
	default:
		args := job.Call.Args
		terms.Setup = Setup{Dir: filepath.Clean(args.Get("dir")), Argv: args["argv"], Env: args["env"], Workspace: strings.ToLower(cmp.Or(args.Get("workspace"), "none"))}
	}
	terms.Secrets = bindings(job.Policy, name)
	// The broker reads the folder with its own account, so the policy speaks before anything is read or run.
	plan.Attributes = map[string][]string{"dirs": {terms.Dir}}
	if job.Policy.Match(job.Caller, job.Call.Action, plan.Resolved) == nil {
		return plan, terms, effect.Refuse(policy.NoGrant, "no grant covers a plugin of that name from that folder")
	}
	hidden := e.config.Hidden(job.Policy, job.Caller.Workspace)
	if err := check(terms.Setup, hidden); err != nil {
		return plan, terms, effect.Refuse("invalid_plugin", "%v", err)
	}
	if !e.unchanged(ctx, &terms, job.Plan.Facts["pin"]) {
		if err := e.try(ctx, &terms, launch{hide: hidden}); err != nil {
			return plan, terms, err
		}
		e.tried.Store(new(terms))
	}
	plan.Facts = map[string]string{"pin": terms.Digest(), "replaces": revision(old)}
	plan.Values = []provenance.Value{{Arg: "name", Text: name}} // A person reads all the rest.
	plan.Summary = fmt.Sprintf("%s plugin %s: code %.12s, %d tools, %d secrets, workspace %s", verb, name, terms.Code.Tree, len(terms.Tools), len(terms.Secrets), terms.Workspace)
	plan.Preview = preview(name, old, terms)
	return plan, terms, nil
}

// revision tells the states of one name apart, so that an approval replaces only what it was shown.
func revision(pin *Pin) string {
	if pin == nil {
		return ""
	}
	return pin.Request + " " + pin.Disabled
}

var variable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)

func check(s Setup, hidden []string) error {
	if !slices.Contains([]string{"none", "read", "write"}, s.Workspace) {
		return errors.New("--workspace is none, read or write")
	}
	taken := []string{"PATH=", "HOME=", "LANG="}
	for _, b := range s.Secrets {
		taken = append(taken, b.Env+"=")
	}
	for _, pair := range s.Env {
		name := variable.FindString(pair)
		if name == "" || slices.Contains(taken, name) {
			return errors.New("each --env is NAME=value, with a name that is not used twice, nor PATH, HOME, LANG or a secret's")
		}
		taken = append(taken, name)
	}
	if resolved, err := filepath.EvalSymlinks(s.Dir); err != nil || resolved != s.Dir || !filepath.IsAbs(s.Dir) {
		return errors.New("--dir must be the absolute path, through no link, of a folder that the broker's account can read")
	}
	for _, path := range hidden {
		if resolved, err := filepath.EvalSymlinks(path); err == nil && (disk.Within(resolved, s.Dir) || disk.Within(s.Dir, resolved)) {
			return errors.New("--dir overlaps the broker's config, state or secrets, or another's workspace")
		}
	}
	return nil
}

// unchanged spares an approved request a second trial, if its code hashes as it did in the last one.
func (h *Host) unchanged(ctx context.Context, terms *Terms, approved string) bool {
	last := h.tried.Load()
	if last == nil || last.Digest() != approved {
		return false
	}
	code, sealed, err := measure(ctx, terms.Setup, "")
	if sealed != nil {
		defer sealed.Close()
	}
	terms.Code, terms.Tools = code, last.Tools
	return err == nil && terms.Digest() == approved
}

// try fills in the code and the tools.
func (h *Host) try(ctx context.Context, terms *Terms, l launch) error {
	if r := sandbox.Probe(); r.Level < sandbox.Full {
		slog.Warn("plugins need the full sandbox", "problems", r.Problems) // A service may lack what a shell on its host has.
		return unavailable(sandbox.ErrUnavailable, "")
	}
	if err := take(ctx, h.trial); err != nil {
		return err
	}
	defer func() { <-h.trial }()
	ctx, cancel := context.WithTimeout(ctx, startFor)
	defer cancel()
	for _, b := range terms.Secrets {
		l.secrets = append(l.secrets, b.Env+"=withheld-until-approved") // Many servers will not start without one.
	}
	p, err := h.start(ctx, terms.Setup, l)
	if err != nil && ctx.Err() != nil {
		return err // A slow host is no verdict on the plugin.
	} else if _, unread := errors.AsType[codeError](err); unread {
		return effect.Refuse("invalid_plugin", "its code cannot be pinned: %s", plain.Line(err.Error()))
	} else if err != nil {
		slog.Warn("a plugin cannot be tried", "error", err)
		return unavailable(err, "the plugin did not start; an administrator should read the broker's log")
	}
	defer context.AfterFunc(ctx, p.stop)()
	if terms.Code, err = p.code, p.open(); err == nil {
		terms.Tools, err = p.tools()
	}
	if p.end(); err != nil {
		return effect.Refuse("invalid_plugin", "it did not list its tools: %v; its own words, unchecked: %q", err, plain.Cut(strings.TrimSpace(string(p.stderr)), 600))
	}
	return nil
}

// Perform pins the plugin, if it is still what was approved.
func (e Install) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	stale := effect.Refuse(ledger.Stale, "the plugin changed after it was approved; ask again")
	plan, terms, err := e.inspect(ctx, job)
	if err != nil || !maps.Equal(plan.Facts, job.Plan.Facts) {
		return effect.Outcome{}, stale
	}
	return effect.Outcome{}, e.ledger.Write(func(tx *ledger.Tx) error {
		if revision(Pins.Get(tx, plan.Plugin)) != plan.Facts["replaces"] {
			return stale
		}
		put(tx, &Pin{Name: plan.Plugin, Terms: terms, Request: job.ID, Since: tx.Now}, audit.Record{Reason: "pinned", Approval: job.ID})
		return nil
	})
}

// Observe looks for the pin. It is written in one transaction, so if it is not there it never will be.
func (e Install) Observe(_ context.Context, job effect.Job) (seen effect.Observation, err error) {
	pin, err := e.lookup(job.Plan.Plugin)
	if err != nil {
		return seen, err
	}
	if pin == nil || pin.Request != job.ID {
		return seen, effect.Refuse("interrupted", "the plugin was not pinned; ask again")
	}
	seen.Effect, seen.Result = client.Confirmed, object{"plugin": pin.Name, "pin": pin.Digest(), "tools": slices.Sorted(maps.Keys(pin.Tools))}
	return seen, nil
}
