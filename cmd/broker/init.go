package main

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/secret"
)

var (
	//go:embed init/broker.toml
	configTemplate []byte
	//go:embed init/policy.toml
	policyTemplate []byte
)

const nextSteps = `wrote %[1]s
wrote %[2]s

Next:
  1. fill in each line marked FILL IN in those two files;
  2. put Twilio's auth token in %[3]s/twilio-token
     and the Stripe key in %[3]s/stripe-key;
  3. run 'countersign-broker doctor%[4]s', which says what is left.

The broker adopts the policy at its first start. After that, a change that could
widen it needs a code from the approver that [admin] names.`

// emptySecrets makes the files that the config names, already private, so that an editor
// does not create them for all to read. A file that exists is left as it is.
func emptySecrets(path string) error {
	c, err := config.Load(path)
	if c == nil {
		return err
	}
	uid, gid, unowned := account.Owner(c.StateDir)
	for _, ref := range []secret.Ref{c.Twilio.AuthToken, c.Stripe.Key} {
		f, err := os.OpenFile(ref.File(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		if unowned == nil && account.Self() == 0 {
			err = f.Chown(int(uid), int(gid))
		}
		if err = errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init", Short: "Write a commented config and policy to fill in", Args: cobra.NoArgs,
		Long:    "Write a commented config at --config, and beside it a policy and an empty, private\nfile for each secret. It overwrites nothing.",
		Example: "  countersign-broker init\n  countersign-broker init --config ./trial/broker.toml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			path := configPath(cmd)
			dir := filepath.Dir(path)
			policyPath := filepath.Join(dir, "policy.toml")
			for _, existing := range []string{path, policyPath} {
				if _, err := os.Lstat(existing); err == nil {
					return fmt.Errorf("%s exists, and init overwrites nothing; edit it, or give --config a path in another folder", existing)
				}
			}
			// The broker's account must be able to read what root writes here, and neither file holds a secret.
			syscall.Umask(0o022)
			err := os.MkdirAll(dir, 0o755)
			if err == nil {
				err = errors.Join(os.WriteFile(path, configTemplate, 0o644), os.WriteFile(policyPath, policyTemplate, 0o644))
			}
			if err == nil {
				err = emptySecrets(path)
			}
			if err != nil {
				return fmt.Errorf("%w; run this as root, or give --config a path that you can write", err)
			}
			flag := ""
			if path != config.DefaultPath {
				flag = " --config " + path
			}
			next := fmt.Sprintf(nextSteps, path, policyPath, dir, flag)
			return cli.Print(cmd, map[string]string{"config": path, "policy": policyPath, "message": next}, next)
		},
	}
}
