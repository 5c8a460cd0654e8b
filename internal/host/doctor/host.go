package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/health"
	"countersign/internal/host/secret"
	"countersign/internal/request/wire"
	"countersign/pkg/policy"
)

// rootGroups usually let a member become root, or read the broker's files round their modes.
var rootGroups = []string{"root", "sudo", "wheel", "admin", "docker", "lxd", "incus-admin", "libvirt", "disk"}

// findBroker finds the broker's account, which is the owner of state_dir.
func (e *exam) findBroker() bool {
	state := e.config.StateDir
	var err error
	e.broker, _, err = account.Owner(state)
	switch {
	case errors.Is(err, fs.ErrNotExist) && e.config.SingleAccount:
		e.broker = account.Self()
	case errors.Is(err, fs.ErrNotExist):
		fix := command(state, "install -d -o countersign -g countersign -m 700")
		if _, err := account.Lookup("countersign"); err != nil {
			fix = "sudo useradd --system --user-group countersign && " + fix
		}
		e.add("accounts", Fail, state+" does not exist, and its owner is the broker's account", fix)
	case err != nil, account.Self() != 0 && account.Self() != e.broker:
		e.add("accounts", Fail, "only root or the owner of "+state+" can make the other checks", "run this with sudo")
	}
	return !e.failed("accounts")
}

func (e *exam) accounts() {
	if e.config.SingleAccount && e.policy != nil && allConfined(e.policy) {
		e.add("accounts", Warn, "every subject is said to be confined, and only the sandbox stands between an agent and the secrets", "start no agent without countersign-run")
		return
	}
	if e.config.SingleAccount {
		e.add("accounts", Warn, "single_account is set, so nothing need stand between an agent and the secrets", "give each agent an account of its own, and remove single_account")
		return
	}
	if e.broker == 0 {
		e.add("accounts", Warn, "the broker would run as root, which owns state_dir", command(e.config.StateDir, "chown -R countersign:"))
	}
	if e.policy == nil {
		e.add("accounts", Skip, "the agents' accounts were not checked", "fix the policy first")
		return
	}
	for _, key := range slices.Sorted(maps.Keys(e.policy.Subjects)) {
		s := e.policy.Subjects[key]
		if s.UID == policy.NoAccount {
			continue
		}
		for _, gid := range account.Groups(s.UID) {
			if g, err := user.LookupGroupId(strconv.FormatUint(uint64(gid), 10)); err == nil && slices.Contains(rootGroups, g.Name) {
				e.add("accounts", Fail, fmt.Sprintf("the account of subject %s is in the group %s, through which it could get at the broker's secrets", key, g.Name),
					fmt.Sprintf("sudo gpasswd --delete %s %s, or give the agent another account", name(s.UID), g.Name))
			}
		}
	}
	e.pass("accounts", "the broker is "+name(e.broker)+", and no agent is in a group such as sudo or docker")
}

func (e *exam) folders() {
	c := e.config
	if info, err := os.Stat(c.StateDir); err == nil && info.Mode().Perm() != 0o700 {
		e.add("permissions", Fail, fmt.Sprintf("%s has mode %o, and holds the ledger and the signing key", c.StateDir, info.Mode().Perm()), command(c.StateDir, "chmod 700"))
	}
	entries, _ := os.ReadDir(c.StateDir) // Its mode is reported above.
	for _, entry := range entries {
		path := filepath.Join(c.StateDir, entry.Name())
		if uid, _, err := account.Owner(path); err == nil && uid != e.broker && entry.Name() != "lost+found" {
			e.add("permissions", Fail, path+" belongs to "+name(uid)+", not to the broker", command(path, "chown -hR %s", name(e.broker)))
		}
	}
	for _, dir := range []string{c.PublicDir, filepath.Dir(filepath.Join(c.PublicDir, wire.AgentSocket))} {
		// The first start makes what is missing.
		if uid, _, err := account.Owner(dir); err == nil && uid != e.broker && e.broker != 0 {
			e.add("permissions", Fail, dir+" belongs to "+name(uid)+", not to the broker", command(dir, "chown %s", name(e.broker)))
		}
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o011 == 0 && !c.SingleAccount {
			e.add("permissions", Fail, "no other account can enter "+dir+" to reach its socket", command(dir, "chmod 755"))
		}
	}
	// The group's bits are the mask of its access control list, and say nothing by themselves.
	socket := filepath.Join(c.PublicDir, wire.KillSocket)
	if info, err := os.Stat(socket); err == nil && info.Mode()&0o002 != 0 {
		e.add("permissions", Fail, "every account can connect to "+socket+", so an agent could crowd out an approver's kill", command(socket, "chmod o="))
	}
}

// secrets returns the references that the config holds.
func (e *exam) secrets() []secret.Ref {
	c := e.config
	refs := []secret.Ref{c.Database, c.Secrets().VaultKey}
	if c.Stripe != nil {
		refs = append(refs, c.Stripe.Key)
	}
	if c.Twilio != nil {
		refs = append(refs, c.Twilio.AuthToken)
	}
	if c.SMTP != nil {
		refs = append(refs, c.SMTP.Password)
	}
	if c.Slack != nil {
		refs = append(refs, c.Slack.BotToken, c.Slack.AppToken)
	}
	if c.Ntfy != nil {
		refs = append(refs, c.Ntfy.Token)
	}
	if c.Checkpoints != nil {
		refs = append(refs, c.Checkpoints.Token)
	}
	return slices.DeleteFunc(refs, func(r secret.Ref) bool { return r == "" })
}

// secretFiles looks beyond the subjects' accounts, from which the policy check already guards each file.
func (e *exam) secretFiles() {
	for _, ref := range e.secrets() {
		if info, err := os.Stat(ref.File()); err == nil && info.Mode()&0o006 != 0 {
			e.add("secrets", Fail, ref.File()+" is open to every account", command(ref.File(), "chmod 600")+", and replace the secret if others could have read it")
		}
	}
}

// readable runs as the broker's account.
func (e *exam) readable(ctx context.Context, sources Sources) {
	c, broker := e.config, name(e.broker)
	for _, path := range []string{c.Path, c.Policy} {
		if _, err := config.ReadFile(path); errors.Is(err, fs.ErrPermission) {
			e.add("permissions", Fail, "the broker's account cannot read "+path, command(path, "chmod 644")+" && "+command(filepath.Dir(path), "chmod 755"))
		}
	}
	e.pass("permissions", "the broker owns its folders, and can read its config")

	for _, ref := range e.secrets() {
		switch _, err := c.Credential(ref); {
		case err == nil:
		case ref.File() != "" && errors.Is(err, fs.ErrNotExist):
			e.add("secrets", Fail, ref.File()+" does not exist", command(ref.File(), "install -o %s -m 600 /dev/null", broker)+", then put the secret in it")
		case ref.File() != "" && errors.Is(err, fs.ErrPermission):
			e.add("secrets", Fail, "the broker's account cannot read "+ref.File(), command(ref.File(), "chown %s", broker)+" && "+command(ref.File(), "chmod 600"))
		default:
			e.explain("secrets", Fail, err.Error(), "store it again with 'countersign-broker secret set'")
		}
	}
	p := e.policy
	if p != nil {
		e.include("secrets", health.Secrets(c, p))
	}
	e.pass("secrets", "the broker's account can read each one")
	if p == nil {
		return
	}

	unavailable := c.UnavailableWorkspaces(p)
	for _, key := range slices.Sorted(maps.Keys(p.Workspaces)) {
		root := p.Workspaces[key].Root
		if err := unix.Access(root, unix.R_OK|unix.X_OK); err != nil {
			e.add("policy", Fail, fmt.Sprintf("the broker's account cannot enter %s, the root of workspace %s: %v", root, key, err), command(root, "install -d -o %s", broker))
		} else if err := unavailable[key]; err != nil {
			e.explain("policy", Fail, fmt.Sprintf("workspace %s is unavailable: %v", key, err), "make "+root+" a real folder")
		}
	}
	warnings, err := sources(ctx, c, p, p.Warnings(time.Now()))
	if err != nil {
		e.explain("policy", Fail, err.Error(), "correct the source, and let the broker's account read it")
	}
	for _, warning := range warnings {
		e.explain("policy", Warn, warning, "edit "+c.Policy)
	}
	if c.SingleAccount {
		e.pass("policy", c.Policy+" is valid")
	} else {
		e.pass("policy", c.Policy+" is valid, and no agent's account can get at the broker's files")
	}
}

func allConfined(p *policy.Policy) bool {
	for _, s := range p.Subjects {
		if !s.Confined {
			return false
		}
	}
	return len(p.Subjects) > 0
}
