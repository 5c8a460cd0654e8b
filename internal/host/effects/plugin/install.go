package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"countersign/internal/host/disk"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/sandbox"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Install is the effect of plugin.install, plugin.update and plugin.enable.
type Install struct{ *Host }

// Name implements effect.Effect. For plugin.enable it is provisional, since only the pin knows the folder.
func (Install) Name(job effect.Job) (plan request.Plan, err error) {
	name := job.Call.Args.Get("name")
	plan.Resource, plan.Plugin = name, name
	if !policy.ValidName(name) {
		return plan, effect.Refuse(reasons.InvalidPlugin, "a plugin's name is up to 64 letters, digits and _ - . @")
	}
	if job.Call.Action == "plugin.enable" {
		plan.Provisional = true
		return plan, nil
	}
	s, err := asked(job.Call.Args)
	plan.Attributes = s.source()
	return plan, err
}

// asked returns the part of a setup that a call gives.
func asked(args action.Args) (Setup, error) {
	s := Setup{Argv: args["argv"], Env: args["env"], Workspace: strings.ToLower(cmp.Or(args.Get("workspace"), "none"))}
	if args["url"] == nil {
		s.Dir, s.Data = filepath.Clean(args.Get("dir")), true
		return s, nil
	}
	u, err := ParseURL(args.Get("url"))
	if err != nil {
		return s, effect.Refuse(reasons.InvalidPlugin, "%v", err)
	}
	s.URL = u.String()
	return s, nil
}

// source returns where a plugin comes from, as a grant knows that.
func (s Setup) source() map[string][]string {
	if s.URL != "" {
		return map[string][]string{"urls": {s.URL}}
	}
	return map[string][]string{"dirs": {s.Dir}}
}

// granted returns a setup with what its grant adds.
func (s Setup) granted(o policy.Options) Setup {
	if s.URL == "" {
		s.Network, s.Connect, s.Limits = o.Flags["network"], o.Words["connect"], o.Ceilings
		return s
	}
	s.Addresses = o.Words["addresses"]
	u, _ := ParseURL(s.URL) // It has been read before.
	if _, err := netip.ParseAddr(u.Host); err == nil && slices.ContainsFunc(o.Patterns["urls"], func(p policy.Pattern) bool { return p.Match(s.URL) && u.HostIsLiteralIn(string(p)) }) {
		s.Addresses = append(slices.Clone(s.Addresses), u.Host)
	}
	return s
}

// Inspect learns the code and the tools of a new request from a trial run. It starts
// nothing for a request that people have seen already, nor for a job that is no request.
func (e Install) Inspect(ctx context.Context, job effect.Job, named request.Plan) (request.Plan, error) {
	plan := request.Plan{Resolved: named.Resolved}
	name := plan.Plugin
	old, err := e.lookup(name)
	if err != nil {
		return plan, err
	}
	if named.Provisional {
		if old != nil {
			plan.Attributes = old.source()
		}
		job.Options, err = job.Gate.Admit(plan.Resolved)
		if err != nil {
			return plan, err
		}
	}
	setup, err := e.setupOf(job, old)
	if err != nil {
		return plan, err
	}
	terms := Terms{Setup: setup}
	switch {
	// guard "plugins: explain starts no trial"
	case job.ID == "":
		return plan, nil
	case job.Plan.Facts["pin"] != "":
		terms, err = approvedTerms(ctx, setup, job.Plan)
	default:
		err = e.try(ctx, job, job.Gate.Match(plan.Resolved), &terms)
	}
	if err != nil {
		return plan, err
	}
	plan.Facts = map[string]string{"pin": terms.Digest(), "replaces": revision(old)}
	plan.Values = []request.Value{{Arg: "name", Text: name}} // A person reads all the rest.
	plan.Summary = strings.TrimPrefix(job.Call.Action, "plugin.") + " plugin " + name + ": " + terms.summary()
	plan.Preview = preview(name, old, terms)
	return plan, nil
}

// setupOf returns how an admitted job would have its plugin run. The old pin is the one in force, or nil.
func (e Install) setupOf(job effect.Job, old *Pin) (s Setup, err error) {
	switch verb := strings.TrimPrefix(job.Call.Action, "plugin."); {
	case verb == "install" && old != nil:
		return s, effect.Refuse(reasons.AlreadyInstalled, "there is a plugin of that name; ask for plugin.update or, if it is disabled, plugin.enable")
	case verb != "install" && old == nil:
		return s, errNotInstalled
	case verb == "enable" && old.Disabled == "":
		return s, effect.Refuse(reasons.AlreadyEnabled, "the plugin is enabled; to pin new code, ask for plugin.update")
	case verb == "enable":
		s = old.Setup
	default:
		s, err = asked(job.Call.Args)
	}
	if err != nil {
		return s, err
	}
	name := job.Call.Args.Get("name")
	s = s.granted(job.Options)
	s.Secrets = bindings(job.Secrets, name)
	if err := e.check(name, s, job.Secrets, sandbox.RealPaths(job.Hidden, job.Roots)); err != nil {
		return s, effect.Refuse(reasons.InvalidPlugin, "%v", err)
	}
	return s, nil
}

// revision tells the states of one name apart, so that an approval replaces only what it was shown.
func revision(pin *Pin) string {
	if pin == nil {
		return ""
	}
	return pin.Request + " " + pin.Disabled
}

var variable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)

func checkConnect(targets []string) error {
	ports := map[string]bool{}
	for _, target := range targets {
		_, port, _ := net.SplitHostPort(target) // The policy has checked it.
		ports[port] = true
	}
	if len(ports) < len(targets) || len(targets) > maxConnect {
		return fmt.Errorf("its grant's connect takes up to %d hosts, each with a port of its own", maxConnect)
	}
	return nil
}

func (h *Host) check(name string, s Setup, secrets map[string]*policy.Secret, hidden []string) error {
	if s.URL != "" {
		return checkRemote(s, secrets)
	}
	if err := checkConnect(s.Connect); err != nil {
		return err
	}
	if !slices.Contains([]string{"none", "read", "write"}, s.Workspace) {
		return errors.New("--workspace is none, read or write")
	}
	taken := []string{"PATH=", "HOME=", "LANG="}
	for _, b := range s.Secrets {
		if b.Env == "" {
			return fmt.Errorf("the policy gives this plugin the secret %s with no env, as only a remote server can take it", b.Name)
		}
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
	if s.Dir == disk.Resolve(PackageDir(h.config, name)) {
		return nil
	}
	for _, path := range hidden {
		if _, err := os.Lstat(path); err == nil && (disk.Within(path, s.Dir) || disk.Within(s.Dir, path)) {
			return errors.New("--dir overlaps the broker's config, state or secrets, or another's workspace; put the code in a folder of its own")
		}
	}
	return nil
}

var errChanged = effect.Refuse(reasons.Stale, "the plugin changed after it was shown for approval, and was not pinned; ask again")

// approvedTerms returns the terms that a plan showed, if the code still hashes as it did.
// It needs no second trial: the tools are those that people saw, and each call checks that the plugin still offers them.
func approvedTerms(ctx context.Context, s Setup, shown request.Plan) (Terms, error) {
	var code Code
	var err error
	if s.URL == "" {
		var frozen *sandbox.Frozen
		code, frozen, err = hashCode(ctx, s, "")
		if frozen != nil {
			defer frozen.Close()
		}
	}
	if !slices.ContainsFunc(shown.Preview, func(f request.Field) bool { return f.Label == dataLabel }) { // Release 1 showed it.
		s.Data, s.Limits = false, nil
	}
	if ctx.Err() != nil {
		return Terms{}, ctx.Err()
	}
	terms := Terms{Setup: s, Code: code, Tools: toolsIn(shown.Preview)}
	if err != nil || terms.Digest() != shown.Facts["pin"] {
		return Terms{}, errChanged
	}
	return terms, nil
}

// Perform pins the plugin, if it is still what was approved. It starts no program.
func (e Install) Perform(ctx context.Context, job effect.Job) (effect.Outcome, error) {
	name := job.Plan.Plugin
	old, err := e.lookup(name)
	if err != nil {
		return effect.Outcome{}, errNotPinned
	}
	setup, err := e.setupOf(job, old)
	if err != nil {
		return effect.Outcome{}, errChanged
	}
	terms, err := approvedTerms(ctx, setup, job.Plan)
	if ctx.Err() != nil {
		return effect.Outcome{}, errNotPinned
	}
	if err != nil {
		return effect.Outcome{}, err
	}
	return effect.Outcome{}, e.ledger.Write(func(tx *ledger.Tx) error {
		// Another broker may have taken this one for dead, and told the agent that the request failed.
		if r := tx.Brief(job.ID); r == nil || r.Status != request.Running {
			return errNotPinned
		}
		if revision(Pins.Get(tx, name)) != job.Plan.Facts["replaces"] {
			return errChanged
		}
		put(tx, &Pin{Name: name, Terms: terms, Request: job.ID, Since: tx.Now}, audit.Record{Reason: "pinned", Approval: job.ID})
		return nil
	})
}

var errNotPinned = effect.Refuse(reasons.Interrupted, "the plugin was not pinned; ask again")

// Observe looks for the pin. It is written in one transaction, and only while its request
// is running, so if the pin that it would replace is still there, it never will be.
func (e Install) Observe(_ context.Context, job effect.Job) (seen effect.Observation, err error) {
	pin, err := e.lookup(job.Plan.Plugin)
	if err != nil {
		return seen, err
	}
	replaced, _, _ := strings.Cut(job.Plan.Facts["replaces"], " ")
	if pin == nil || pin.Request == replaced {
		return seen, errNotPinned
	}
	if pin.Request != job.ID {
		return seen, effect.ErrNoTrace // A later request may have replaced it.
	}
	seen.Effect, seen.Result = client.Confirmed, map[string]any{"plugin": pin.Name, "pin": pin.Digest(), "tools": slices.Sorted(maps.Keys(pin.Tools))}
	return seen, nil
}
