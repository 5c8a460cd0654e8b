// Package mcpimport turns the file in which an agent host lists its MCP servers into pinned plugins, stored secrets and a draft of their grants.
package mcpimport

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/host/config"
	"countersign/internal/host/effects/network"
	"countersign/internal/host/effects/plugin"
	"countersign/internal/host/secret"
	"countersign/internal/host/secretadmin"
	"countersign/internal/host/suggest"
	"countersign/internal/host/supervisor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/text/origin"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Importer imports servers for one subject.
type Importer struct {
	Config   *config.Config
	Ledger   *ledger.Ledger
	Secrets  *secretadmin.Store
	Policy   *policy.Policy // the active one
	Subject  *policy.Subject
	Purpose  string
	Registry origin.URL
	Record   audit.Record // says who imports

	proxy   *network.Host
	plugins *plugin.Host
}

// Outcome is what became of one entry.
type Outcome struct {
	Entry   string   `json:"entry"`
	Plugin  string   `json:"plugin,omitempty"`
	Tools   int      `json:"tools"`
	Secrets []string `json:"secrets,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Draft   string   `json:"policy,omitempty"`
	Problem string   `json:"problem,omitempty"` // why it was left out
}

// Run imports each server that it can, and tells what became of each as it goes.
func (i *Importer) Run(ctx context.Context, servers Servers, tell func(Outcome)) error {
	roots, err := i.Config.Roots()
	if err != nil {
		return err
	}
	door, err := newRegistryDoor(i.Registry.Origin())
	if err != nil {
		return err
	}
	workers := new(supervisor.Supervisor)
	defer workers.Close()
	i.proxy = &network.Host{Door: door, Workers: workers, Roots: roots}
	i.plugins = plugin.NewHost(i.Config, i.Ledger, workers, i.proxy, nil)

	for _, name := range slices.Sorted(maps.Keys(servers)) {
		o, err := i.importOne(ctx, name, servers[name])
		if err != nil {
			o = Outcome{Problem: err.Error()}
		}
		o.Entry = name
		tell(o)
	}
	return nil
}

func (i *Importer) hidden() []string {
	roots := map[string]bool{}
	for _, w := range i.Policy.Workspaces {
		roots[w.Root] = true
	}
	return sandbox.RealPaths(i.Config.Hidden(i.Policy, i.Subject.Workspace), roots)
}

func (i *Importer) importOne(ctx context.Context, written string, raw json.RawMessage) (o Outcome, err error) {
	var e entry
	if err := json.Unmarshal(raw, &e); err != nil {
		return o, fmt.Errorf("it is malformed: %w", err)
	}
	s := &server{Adoption: plugin.Adoption{
		Name: strings.Trim(notInAName.ReplaceAllString(written, "-"), "-."), Setup: plugin.Setup{Workspace: "none"},
		Bound: map[string]*policy.Secret{}, Values: map[string]string{}, Hidden: i.hidden(),
	}}
	if w := i.Policy.Workspaces[i.Subject.Workspace]; w != nil {
		s.root = w.Root
	}
	if !policy.ValidName(s.Name) {
		return o, errors.New("give it a name of up to 64 letters, digits and _ - . @")
	}
	if taken, err := i.plugins.Installed(s.Name); taken || err != nil {
		return o, cmp.Or(err, fmt.Errorf("there is a plugin %s already; 'countersign-broker policy suggest %[1]s' drafts its grants", s.Name))
	}
	// guard "import: a pin grants nothing under [admin]"
	if g := i.grantCovering(s.Name); g != nil && i.Policy.Admin != nil {
		return o, fmt.Errorf("grant %s would give its tools to an agent with nobody asked; narrow that grant, or use plugin.install", g.ID)
	}

	err = i.describe(ctx, s, e)
	if err == nil {
		o.Tools, err = i.pin(ctx, s)
	}
	if err != nil {
		return o, errors.Join(err, space.RemoveAll(plugin.PackageDir(i.Config, s.Name)))
	}
	o.Plugin, o.Secrets, o.Notes = s.Name, slices.Sorted(maps.Keys(s.Bound)), s.notes
	o.Draft, err = suggest.ForPlugin(i.Ledger, s.Name, i.Subject.Name, i.Purpose)
	return o, err
}

// grantCovering returns a grant that could match a tool or a resource of a plugin, or nil.
func (i *Importer) grantCovering(name string) *policy.Grant {
	covers := func(pattern policy.Pattern) bool {
		fixed, _, open := strings.Cut(string(pattern), "*")
		return strings.HasPrefix(fixed+"/", name+"/") || open && strings.HasPrefix(name, fixed)
	}
	for _, g := range i.Policy.Grants {
		if (g.Action == "tool.call" || g.Action == "resource.read") && slices.ContainsFunc(g.Resources, covers) {
			return g
		}
	}
	return nil
}

// describe fills in how an entry's server is to be run, and fetches its package if it has one.
func (i *Importer) describe(ctx context.Context, s *server, e entry) (err error) {
	var n npx
	isPackage := strings.TrimSuffix(filepath.Base(e.Command), ".cmd") == "npx"
	if isPackage {
		n, err = parseNpx(e.Args)
	}
	if bridged, ok := n.asRemote(e.Env); ok && !e.Disabled {
		e = bridged
	}
	address := cmp.Or(e.HTTPURL, e.URL, e.ServerURL)
	switch {
	case err != nil:
		return err
	case e.Disabled:
		return errors.New("it is disabled in the file")
	case strings.HasSuffix(e.Command, "countersign-mcp"):
		return errors.New("it is Countersign itself")
	case e.EnvFile != "":
		return errors.New("its envFile is not read; write those variables under env")
	case strings.EqualFold(e.Type, "sse"):
		return errors.New("it uses MCP's older transport; give the URL at which it answers Streamable HTTP, with the type http")
	case address != "":
		s.URL, err = expand(address)
		return cmp.Or(err, s.addHeaders(e.Headers))
	case e.Command == "":
		return errors.New("it has neither a command nor a url")
	case !isPackage:
		n.args, err = s.addProgram(e)
	}
	if err := cmp.Or(err, s.addArgs(n.args), s.addEnv(e.Env)); err != nil {
		return err
	}

	s.Network = s.Connect == nil && len(s.Bound) > 0 || strings.Contains(strings.Join(slices.Concat(s.Argv, s.Env), " "), "http")
	if s.Network {
		s.note("it has the proxy, and reaches only what the subject's grants of net.connect allow")
	}
	if s.Workspace != "none" {
		s.note("it can write in the workspace, which it sees as /workspace")
	}
	if isPackage {
		return i.addPackage(ctx, s, n)
	}
	return nil
}

// pin tries a server, stores its secrets and pins it. It returns how many tools that has.
func (i *Importer) pin(ctx context.Context, s *server) (tools int, err error) {
	stored, err := i.Secrets.List()
	if err != nil {
		return 0, err
	}
	for name, bound := range s.Bound {
		if i.Policy.Secrets[name] != nil || slices.Contains(stored, secret.Ref(bound.Ref)) {
			return 0, fmt.Errorf("there is a secret %s already; delete that, or give the entry another name", name)
		}
	}
	terms, err := i.plugins.Adopt(ctx, s.Adoption)
	if err != nil {
		return 0, fmt.Errorf("it did not list its tools: %w", err)
	}
	for name, bound := range s.Bound {
		if err := i.Secrets.Set(secret.Ref(bound.Ref), s.Values[name]); err != nil {
			return 0, err
		}
	}
	return len(terms.Tools), i.plugins.Pin(s.Name, terms, i.Record)
}
