package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/setup"
	"countersign/internal/text/origin"
)

const fillInSteps = `Next:
  1. fill in each line marked FILL IN in those two files;
  2. put Twilio's auth token in %[1]s/twilio-token
     and the Stripe key in %[1]s/stripe-key;
  3. run 'countersign-broker doctor%[2]s', which says what is left.

The broker adopts the policy at its first start. After that, a change that could
widen it needs a code from the approver that [admin] names.`

const codingSteps = `A coding agent needs no installation, so nothing was written. As yourself, in its project's folder, run:

  countersign-run -- claude    # or codex, or gemini`

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Short: "Ask what to govern, and write a config and a policy for it", Args: cobra.NoArgs,
		Long: `Ask what to govern, and write a commented config at --config, and beside it a
policy and a private file for each secret. It overwrites nothing.

A flag answers its question. With no terminal, or with --json, nothing is asked:
without --govern it then writes files with lines to fill in, for codes by SMS.
It does the same if the first question gets no answer, for which it waits a minute.`,
		Example: "  countersign-broker init\n  countersign-broker init --govern refunds --currency USD --approve-above 25 --agent support-agent --url https://countersign.example.com",
	}
	cmd.Flags().String("govern", "", "refunds, tools, coding, or other for files to fill in")
	cmd.Flags().String("agent", "", "the agent's `ACCOUNT`")
	cmd.Flags().String("url", "", "the `ADDRESS` at which approvers open the page")
	cmd.Flags().String("currency", "", "the `CODE` of the refunds' currency")
	cmd.Flags().String("approve-above", "", "the largest refund that needs no person, as a whole `AMOUNT`")
	cmd.RunE = runInit
	return cmd
}

func runInit(cmd *cobra.Command, _ []string) error {
	path := cmd.Flag("config").Value.String()
	q := newInterview(cmd)
	govern, err := q.choose()
	if err != nil {
		return err
	}
	if govern == governCoding {
		return cli.Print(cmd, map[string]string{"message": codingSteps}, codingSteps)
	}
	policyPath, err := setup.PolicyPath(path)
	if err != nil {
		return err
	}
	answers, err := q.details(govern, path)
	if err != nil {
		return err
	}
	if q.isNewAccount {
		if err := setup.AddAccount(answers.Agent); err != nil {
			return err
		}
	}
	if err := setup.Write(path, policyPath, answers); err != nil {
		return err
	}
	flag := ""
	if path != config.DefaultPath {
		flag = " --config " + path
	}
	steps := fmt.Sprintf(fillInSteps, filepath.Dir(path), flag)
	if answers != nil {
		steps = stepsAfter(*answers, path, policyPath, flag)
	}
	next := fmt.Sprintf("wrote %s\nwrote %s\n\n%s", path, policyPath, steps)
	return cli.Print(cmd, map[string]string{"config": path, "policy": policyPath, "message": next}, next)
}

// stepsAfter returns what is left to do, as commands to paste.
func stepsAfter(a setup.Answers, configPath, policyPath, flag string) string {
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	if a.Currency != "" {
		add("A refund above %d %s needs a person, and none may pass %d. Change those in the policy now,", a.Above, a.Currency, a.Times(8))
		add("since after the first start a higher one needs an approval.\n")
	}
	u, _ := origin.Parse(a.URL) // It has been checked.
	if u.Scheme == "http" && u.Port != 8470 {
		add("The gateway's service listens on port 8470, so forward port %d to that.\n", u.Port)
	}
	if u.Scheme == "https" {
		add("Phones need a certificate for %s. With Caddy, put this in /etc/caddy/Caddyfile, and reload it:\n", u.Host)
		add("  %s {\n  \treverse_proxy 127.0.0.1:8470\n  }\n", strings.TrimPrefix(a.URL, "https://"))
	}
	add("Next:\n")
	if a.Currency != "" && a.StripeKey == "" {
		add("  sudoedit %s/stripe-key", filepath.Dir(configPath))
	}
	add("  sudo systemctl enable --now countersign countersign-gateway")
	add("  sudo countersign-broker approver enroll oncall --by admin%s", flag)
	if a.Currency != "" {
		add("  sudo -u %s countersign-request stripe.refund --charge CHARGE --amount %d --currency %s", a.Agent, a.Times(2), a.Currency)
	} else {
		add("  sudo countersign-broker plugin import MCP.json --subject support%s | sudo tee -a %s", flag, policyPath)
		add("  sudo countersign-broker policy apply --by admin%s    # then approve that on the page", flag)
	}
	add("\nWithout systemd, keep 'sudo countersign-broker serve%s' running, and", flag)
	add("'sudo -u countersign-gateway countersign-gateway --listen 127.0.0.1:8470'.")
	add("If anything fails, 'sudo countersign-broker doctor%s' says what to mend.", flag)
	return strings.Join(lines, "\n")
}
