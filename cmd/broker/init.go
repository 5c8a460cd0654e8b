package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
)

var (
	//go:embed init/broker.toml
	configTemplate []byte
	//go:embed init/policy.toml
	policyTemplate []byte
)

const nextSteps = `wrote %[1]s
wrote %[2]s

Fill in each line marked FILL IN:
  1. in the policy, the agent's account, and the approver's account and phone;
  2. in the config, Twilio's account_sid and verify_service.
Then:
  3. put Twilio's auth token in %[3]s/twilio-token and the Stripe key in
     %[3]s/stripe-key, owned by the broker's account, mode 600;
  4. run 'countersign-broker policy check', then 'countersign-broker serve' as the broker's account.`

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init", Short: "Write a commented config and policy to fill in", Args: cobra.NoArgs,
		Long:    "Write a commented config at --config, and a policy beside it. It overwrites nothing.",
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
			if err != nil {
				return fmt.Errorf("%w; run this as root, or give --config a path that you can write", err)
			}
			next := fmt.Sprintf(nextSteps, path, policyPath, dir)
			return cli.Print(cmd, map[string]string{"config": path, "policy": policyPath, "message": next}, next)
		},
	}
}
