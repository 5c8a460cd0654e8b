package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/renewal"
	"countersign/internal/host/secret"
	"countersign/internal/host/secretadmin"
	"countersign/internal/monitor"
	"countersign/internal/monitor/ledger"
	"countersign/internal/worker/egress"
	"countersign/internal/worker/oauth"
)

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "login NAME", Short: "Get and store the refresh token of one of the policy's secrets", Args: cobra.ExactArgs(1),
		Long: `Get and store the refresh token of one of the policy's secrets.

Its oauth needs grant = "refresh_token" and an authorize_url. Register the client
with the redirect http://127.0.0.1:PORT/callback. The broker renews it from then on.`,
		Example: "  countersign-broker secret login tracker",
	}
	port := cmd.Flags().Int("port", 8471, "the `PORT` of the redirect")
	cmd.RunE = withLedger(func(cmd *cobra.Command, args []string, c *config.Config, l *ledger.Ledger) error {
		p, err := monitor.ActivePolicy(l)
		if err != nil {
			return err
		}
		s := p.Secrets[args[0]]
		if s == nil || s.OAuth == nil || s.OAuth.AuthorizeURL == "" {
			return cli.Usagef("the active policy has no such secret with an authorize_url under oauth; add that, and run 'policy apply'")
		}
		password, err := renewal.ClientSecret(c.Secrets(), s.OAuth)
		if err != nil {
			return err
		}
		roots, err := c.Roots()
		if err != nil {
			return err
		}
		login := renewal.Login{Grant: oauth.Grant{OAuth: *s.OAuth, Password: password}, Client: egress.New(roots).Client(), Port: *port, Pasted: cmd.InOrStdin()}
		login.Show = func(link string) {
			cmd.PrintErrf("Open this in a browser:\n  %s\nIf that is on another machine, paste here the address at which it ends.\n", link)
		}
		token, err := login.Run(cmd.Context())
		if err != nil {
			return err
		}
		if err := secretadmin.With(c, l, caller).Set(secret.Ref(s.Ref), token); err != nil {
			return err
		}
		return cli.Print(cmd, map[string]any{"stored": s.Ref}, fmt.Sprintf("stored %s", s.Ref))
	})
	return cmd
}
