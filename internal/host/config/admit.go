package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/host/account"
	"countersign/internal/host/disk"
	"countersign/internal/host/secret"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// LoadPolicy reads a policy file and admits it.
func (c *Config) LoadPolicy(path string) (p *policy.Policy, source string, err error) {
	source, err = ReadFile(path)
	if err != nil {
		return nil, "", fmt.Errorf("cannot read the policy: %w", err)
	}
	source, err = policy.Include(path, source, func(file string) (string, error) { return ReadFile(c.BesidePolicy(file)) })
	if err != nil {
		return nil, "", err
	}
	p, err = policy.Parse(path, source, account.Lookup)
	if err != nil {
		return nil, "", err
	}
	// The file that is being applied need not be the one that the config names.
	applied := *c
	applied.Policy, err = filepath.Abs(path)
	if err != nil {
		return nil, "", err
	}
	return p, source, applied.Admit(p)
}

// Admit checks that this host can enforce a policy: the providers that it
// needs are set up, and no subject's account can get at the broker's files.
func (c *Config) Admit(p *policy.Policy) error {
	withSources := *c
	withSources.secrets = slices.Clone(c.secrets)
	for _, r := range p.Records {
		if !r.InDatabase() {
			withSources.secrets = append(withSources.secrets, secret.Ref("file:"+c.Source(r)))
		}
	}
	return withSources.admit(p)
}

// FilesBeside reads the files that a policy names, where there is no config to say where they lie.
func FilesBeside(policy string) func(path string) (string, error) {
	c := &Config{policyDir: filepath.Dir(policy)}
	return func(path string) (string, error) { return ReadFile(c.BesidePolicy(path)) }
}

// Source returns the path of a table's source.
func (c *Config) Source(r *policy.Records) string { return c.BesidePolicy(r.Source) }

// BesidePolicy returns where a path leads that the policy gives.
func (c *Config) BesidePolicy(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.policyDir, path)
}

func (c *Config) admit(p *policy.Policy) error {
	found := &problems{policy: p}
	for _, g := range p.Grants {
		if lack := c.lacks(p, g); lack != "" {
			found.errs = append(found.errs, fmt.Errorf("%s: grant %s needs %s in %s", g.Where(), g.ID, lack, c.Path))
			break
		}
	}
	if p.Admin != nil && c.lacks(p, p.Admin) != "" {
		found.add(fmt.Sprintf("[admin] needs %s in %s", c.lacks(p, p.Admin), c.Path), "admin")
	}
	for _, name := range p.ServiceNames() {
		if lack := c.needsFor(action.Provider(p.Service(name).Provider)); lack != "" {
			found.add(fmt.Sprintf("service %s needs %s in %s", name, lack, c.Path), "service", name, "provider")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Records)) {
		if r := p.Records[name]; r.InDatabase() && c.Secrets().Reserves(secret.Ref(r.Source)) {
			found.add(fmt.Sprintf("%s uses %s, so no policy may; store another secret under a new name", c.Path, r.Source), "records", name)
		}
	}
	c.checkApprovers(p, found)
	c.checkGateway(p, found)
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		refs := []string{p.Secrets[name].Ref}
		if o := p.Secrets[name].OAuth; o != nil && o.ClientSecret != "" {
			refs = append(refs, o.ClientSecret)
		}
		for _, ref := range refs {
			if c.Secrets().Reserves(secret.Ref(ref)) {
				found.add(fmt.Sprintf("%s uses %s, so no policy may; store another secret under a new name", c.Path, ref), "secret", name)
			}
		}
	}
	c.checkWorkspaces(p, found)
	c.checkSubjects(p, found)
	return found.err()
}

// maxProblems is how many problems an error spells out.
const maxProblems = 10

// problems collects what keeps a policy from being admitted.
type problems struct {
	policy *policy.Policy
	errs   []error
	more   int
}

// add records a problem at a path into the policy's source.
func (f *problems) add(text string, path ...any) {
	if len(f.errs) == maxProblems {
		f.more++
		return
	}
	f.errs = append(f.errs, fmt.Errorf("%s: %s", f.policy.Where(path...), text))
}

func (f *problems) err() error {
	if f.more > 0 {
		return errors.Join(append(f.errs, fmt.Errorf("and %d more", f.more))...)
	}
	return errors.Join(f.errs...)
}

// ShowsRequests reports whether an approver's phone is told what a code is for.
func (c *Config) ShowsRequests() bool {
	return c.Twilio != nil && (c.Twilio.From != "" || c.Twilio.PSD2)
}

// lacks returns what this config would need for a grant to work, or "".
func (c *Config) lacks(p *policy.Policy, g *policy.Grant) string {
	spec, _ := action.Lookup(g.Action)
	var needs []string
	for _, provider := range spec.Providers {
		needs = append(needs, c.needsFor(provider))
	}
	if len(needs) > 0 && !slices.Contains(needs, "") { // Any one of them would do.
		return strings.Join(needs, ", or ")
	}
	return c.lacksForApprovers(p, g)
}

// needsFor returns what this config would need to set a provider up, or "" if it has done so.
func (c *Config) needsFor(provider action.Provider) string {
	switch {
	case provider == action.Stripe && c.Stripe == nil:
		return "a [stripe] table"
	case provider == action.Email && c.SMTP == nil:
		return "an [smtp] table"
	case provider == action.SMS && (c.Twilio == nil || c.Twilio.From == ""):
		return "a [twilio] table with from"
	}
	return ""
}

// LeadsToOwnFile reports whether a path is the ledger or a secret under any name, or a link into the state directory.
// It opens nothing: closing any descriptor of the ledger would drop this process's locks on it.
func (c *Config) LeadsToOwnFile(path string) bool {
	if c.StateDir != "" && !disk.Within(path, c.StateDir) && disk.Within(disk.Resolve(path), disk.Resolve(c.StateDir)) {
		return true
	}
	file, err := os.Stat(path)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(append(c.private(), filepath.Join(c.StateDir, "ledger.db")), func(own string) bool {
		info, err := os.Stat(own)
		return err == nil && os.SameFile(file, info)
	})
}

// private returns what a subject must not read, and guarded what it must not change either.
func (c *Config) private() []string {
	paths := []string{c.StateDir}
	for _, ref := range c.secrets {
		paths = append(paths, ref.File())
	}
	return paths
}

func (c *Config) guarded(p *policy.Policy) []string {
	paths := append(c.private(), c.Path, c.Policy, c.PublicDir, c.CAFile)
	p = cmp.Or(p, new(policy.Policy))
	for _, name := range p.ServiceNames() {
		// guard "services: a file is guarded"
		if file := p.Service(name).File; file != "" {
			paths = append(paths, c.BesidePolicy(file))
		}
	}
	for _, i := range p.Issuers() {
		// guard "remote: a file of keys is guarded"
		if i.Keys != "" {
			paths = append(paths, c.BesidePolicy(i.Keys))
		}
	}
	if c.SMTP != nil {
		paths = append(paths, c.SMTP.CAFile)
	}
	if c.Checkpoints != nil {
		// guard "config: the folder of checkpoints is guarded"
		paths = append(paths, c.Checkpoints.Folder, c.Checkpoints.CAFile)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// checkSubjects finds the subjects whose accounts could get at the broker's files.
func (c *Config) checkSubjects(p *policy.Policy, found *problems) {
	if c.SingleAccount {
		return
	}
	broker, _, _ := account.Owner(c.StateDir) // Before the first start there is none, and this is root.
	guarded, private := routes(c.guarded(p)), routes(c.private())
	for _, name := range slices.Sorted(maps.Keys(p.Subjects)) {
		if err := keepsOut(p.Subjects[name].UID, broker, guarded, private); err != nil {
			found.add(fmt.Sprintf("the account of subject %s %v", name, err), "subject", name, "account")
		}
	}
}

func routes(paths []string) (all []account.Route) {
	for _, path := range paths {
		all = append(all, account.RouteTo(path))
	}
	return all
}

func keepsOut(uid, broker uint32, guarded, private []account.Route) error {
	if uid == policy.NoAccount {
		return nil
	}
	if uid == 0 || uid == broker {
		return errors.New("is root or the broker's own, so nothing would contain it; give it another, or set single_account = true to run with no boundary")
	}
	access := account.AccessOf(uid)
	for _, route := range guarded {
		// What does not exist yet is checked when the broker starts.
		switch through, err := route.ChangeableBy(access); {
		case through != "":
			return fmt.Errorf("could change %s through %s; give that to root or the broker's account, and run chmod go-w on it", route.Path, through)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("cannot be checked against %s: %w", route.Path, err)
		}
	}
	for _, route := range private {
		// guard "secrets: one that a subject can read is refused"
		if can, _ := route.ReadableBy(access); can {
			return fmt.Errorf("could read %s; give it to the broker's account, and run chmod go-rwx on it", route.Path)
		}
	}
	return nil
}
