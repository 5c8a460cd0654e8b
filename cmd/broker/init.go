package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/setup"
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

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init", Short: "Write a commented config and policy to fill in", Args: cobra.NoArgs,
		Long:    "Write a commented config at --config, and beside it a policy and an empty, private\nfile for each secret. It overwrites nothing.",
		Example: "  countersign-broker init\n  countersign-broker init --config ./trial/broker.toml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			path := cmd.Flag("config").Value.String()
			policyPath, err := setup.Write(path)
			if err != nil {
				return err
			}
			flag := ""
			if path != config.DefaultPath {
				flag = " --config " + path
			}
			next := fmt.Sprintf(nextSteps, path, policyPath, filepath.Dir(path), flag)
			return cli.Print(cmd, map[string]string{"config": path, "policy": policyPath, "message": next}, next)
		},
	}
}
