// Package setup writes the files of a new installation.
package setup

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"text/template"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/text/tomlfile"

	"golang.org/x/sys/unix"
)

//go:embed templates
var templates embed.FS

// Answers are all that an installation with passkeys needs.
type Answers struct {
	Agent     string // its account
	URL       string // of the page
	Currency  string // of refunds, or "" for none
	Above     int64  // whole units of it, above which a refund needs a person
	StripeKey string // "" leaves its file empty
}

// Times returns a multiple of Above, for the other ceilings.
func (a Answers) Times(n int64) int64 { return n * a.Above }

// PolicyPath returns where the policy goes, or an error if it or the config is there already, or they cannot be written.
func PolicyPath(configPath string) (string, error) {
	policyPath := filepath.Join(filepath.Dir(configPath), "policy.toml")
	for _, path := range []string{configPath, policyPath} {
		if _, err := os.Lstat(path); err == nil {
			return "", fmt.Errorf("%s exists, and init overwrites nothing; edit it, give --config a path in another folder, or to start again move %s away", path, filepath.Dir(path))
		}
	}
	dir := filepath.Dir(configPath)
	for errors.Is(unix.Access(dir, unix.F_OK), fs.ErrNotExist) {
		dir = filepath.Dir(dir)
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return "", fmt.Errorf("%s: %w; run this as root, or give --config a path that you can write", dir, err)
	}
	return policyPath, nil
}

// Write writes a commented config, a policy and a private file for each secret. Without answers, they have lines to fill in.
// It sets the process's umask.
func Write(configPath, policyPath string, a *Answers) error {
	// The broker's account must be able to read what root writes here, and neither file holds a secret.
	syscall.Umask(0o022)
	if err := os.MkdirAll(filepath.Dir(configPath), 0o755); err != nil {
		return err
	}
	if err := errors.Join(render(configPath, "broker.toml", a), render(policyPath, "policy.toml", a)); err != nil {
		return err
	}
	c, err := config.Load(configPath)
	switch {
	case c == nil:
		return err
	case a == nil:
		return errors.Join(createPrivate(c.Twilio.AuthToken.File(), "", c.StateDir), createPrivate(c.Stripe.Key.File(), "", c.StateDir))
	case c.Stripe != nil:
		return createPrivate(c.Stripe.Key.File(), a.StripeKey, c.StateDir)
	}
	return nil
}

func render(path, name string, a *Answers) error {
	if a != nil {
		name = "answered-" + name + ".tmpl"
	}
	t := template.Must(template.New(name).Funcs(template.FuncMap{"toml": tomlfile.Format}).ParseFS(templates, "templates/"+name))
	var text bytes.Buffer
	if err := t.Execute(&text, a); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

// HasStripeKey reports whether the key's file is there already. Write leaves it as it is.
func HasStripeKey(configPath string) bool {
	_, err := os.Lstat(filepath.Join(filepath.Dir(configPath), "stripe-key"))
	return err == nil
}

// AddAccount makes an account for an agent.
func AddAccount(name string) error {
	if out, err := exec.Command("/usr/sbin/useradd", "--create-home", "--", name).CombinedOutput(); err != nil {
		return fmt.Errorf("the account %s cannot be made (%w), so nothing was written: %s", name, err, out)
	}
	return nil
}

// createPrivate makes a secret's file, even an empty one, so that an editor does not create it for all
// to read. Root gives it to the owner of stateDir. A file that exists is left as it is.
func createPrivate(path, value, stateDir string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	uid, gid, noOwner := account.Owner(stateDir)
	if noOwner == nil && account.Self() == 0 {
		err = errors.Join(err, f.Chown(int(uid), int(gid)))
	}
	return errors.Join(err, f.Close())
}
