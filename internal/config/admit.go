package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/account"
	"countersign/internal/disk"
	"countersign/internal/secret"
	"countersign/pkg/policy"
)

// LoadPolicy reads a policy file and admits it.
func (c *Config) LoadPolicy(path string) (p *policy.Policy, source string, err error) {
	if source, err = ReadFile(path); err != nil {
		return nil, "", fmt.Errorf("cannot read the policy: %w", err)
	}
	if p, err = policy.Parse(path, source, account.Lookup); err != nil {
		return nil, "", err
	}
	// The file that is being applied need not be the one that the config names.
	applied := *c
	if applied.Policy, err = filepath.Abs(path); err != nil {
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
		withSources.secrets = append(withSources.secrets, secret.Ref("file:"+c.Source(r)))
	}
	return withSources.admit(p)
}

// Source returns the path of a table's source.
func (c *Config) Source(r *policy.Records) string {
	if filepath.IsAbs(r.Source) {
		return r.Source
	}
	return filepath.Join(c.policyDir, r.Source)
}

func (c *Config) admit(p *policy.Policy) error {
	var errs []error
	for i, g := range p.Grants {
		if lack := c.lacks(g); lack != "" {
			errs = append(errs, fmt.Errorf("%s: grant %s needs %s in %s", p.Where("grant", i), g.ID, lack, c.Path))
			break
		}
	}
	if p.Admin != nil && c.lacks(p.Admin) != "" {
		errs = append(errs, fmt.Errorf("%s: [admin] needs %s in %s", p.Where("admin"), c.lacks(p.Admin), c.Path))
	}
	for _, name := range slices.Sorted(maps.Keys(p.Approvers)) {
		// Such an agent can have a code sent for any of its requests, so the phone must say which.
		if s := p.SubjectOf(p.Approvers[name].UID); s != nil && !c.ShowsRequests() {
			errs = append(errs, fmt.Errorf("%s: approver %s shares an account with subject %s, which is safe only where the phone shows the request; "+
				"set from or psd2 under [twilio], or use separate accounts", p.Where("approver", name, "account"), name, s.Name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		if ref := p.Secrets[name].Ref; c.Secrets().Reserves(secret.Ref(ref)) {
			errs = append(errs, fmt.Errorf("%s: %s uses %s, so no policy may; store another secret under a new name", p.Where("secret", name), c.Path, ref))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Workspaces)) {
		if err := c.keepsApart(p.Workspaces[name].Root); err != nil {
			errs = append(errs, fmt.Errorf("%s: workspace %s %w", p.Where("workspace", name, "root"), name, err))
		}
		for _, other := range slices.Sorted(maps.Keys(p.Workspaces)) {
			if a, b := disk.Resolve(p.Workspaces[name].Root), disk.Resolve(p.Workspaces[other].Root); other < name && (disk.Within(a, b) || disk.Within(b, a)) {
				errs = append(errs, fmt.Errorf("%s: workspace %s overlaps workspace %s; give each a folder of its own, or let both subjects name one workspace",
					p.Where("workspace", name, "root"), name, other))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Subjects)) {
		if err := c.keepsOut(p.Subjects[name].UID); err != nil {
			errs = append(errs, fmt.Errorf("%s: the account of subject %s %w", p.Where("subject", name, "account"), name, err))
		}
	}
	return errors.Join(errs...)
}

// ShowsRequests reports whether an approver's phone is told what a code is for.
func (c *Config) ShowsRequests() bool {
	return c.Twilio != nil && (c.Twilio.From != "" || c.Twilio.PSD2)
}

func (c *Config) lacks(g *policy.Grant) string {
	switch {
	case strings.HasPrefix(g.Action, "stripe.") && c.Stripe == nil:
		return "a [stripe] table"
	case g.Action == "message.send" && c.SMTP == nil && (c.Twilio == nil || c.Twilio.From == ""):
		return "an [smtp] table, or a [twilio] table with from"
	case len(g.Approvers) > 0 && (c.Twilio == nil || c.Twilio.VerifyService == ""):
		return "a [twilio] table with verify_service, to send codes,"
	}
	return ""
}

// private returns what a subject must not read, and guarded what it must not change either.
func (c *Config) private() []string {
	paths := []string{c.StateDir}
	for _, ref := range c.secrets {
		paths = append(paths, ref.File())
	}
	return paths
}

func (c *Config) guarded() []string {
	paths := append(c.private(), c.Path, c.Policy, c.PublicDir)
	if c.SMTP != nil {
		paths = append(paths, c.SMTP.CAFile)
	}
	if c.Checkpoints != nil {
		paths = append(paths, c.Checkpoints.Folder, c.Checkpoints.CAFile)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// Hidden returns what a sandbox must not show: the broker's files and, if p is
// not nil, its record sources and every workspace but own.
func (c *Config) Hidden(p *policy.Policy, own string) []string {
	paths := c.guarded()
	if p == nil {
		return paths
	}
	for _, r := range p.Records {
		paths = append(paths, c.Source(r))
	}
	for _, w := range p.Workspaces {
		if mine := p.Workspaces[own]; mine == nil || w.Root != mine.Root {
			paths = append(paths, w.Root)
		}
	}
	return paths
}

func (c *Config) keepsOut(uid uint32) error {
	if c.SingleAccount || uid == policy.NoAccount {
		return nil
	}
	if broker, _, err := account.Owner(c.StateDir); uid == 0 || err == nil && uid == broker {
		return errors.New("is root or the broker's own, so nothing would contain it; give it another, or set single_account = true to run with no boundary")
	}
	access := account.AccessOf(uid)
	for _, path := range c.guarded() {
		// What does not exist yet is checked when the broker starts.
		switch through, err := access.Change(path); {
		case through != "":
			return fmt.Errorf("could change %s through %s; give that to root or the broker's account, and run chmod go-w on it", path, through)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("cannot be checked against %s: %w", path, err)
		}
	}
	for _, path := range c.private() {
		if can, _ := access.Read(path); can {
			return fmt.Errorf("could read %s; give it to the broker's account, and run chmod go-rwx on it", path)
		}
	}
	return nil
}

func (c *Config) keepsApart(root string) error {
	root = disk.Resolve(root)
	for _, path := range c.guarded() {
		if disk.Within(disk.Resolve(path), root) || disk.Within(root, disk.Resolve(path)) {
			return fmt.Errorf("overlaps %s; choose a folder apart from the broker's config, state and secrets", path)
		}
	}
	return nil
}
