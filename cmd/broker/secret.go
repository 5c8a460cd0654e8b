package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"countersign/internal/cli"
	"countersign/internal/cli/hidden"
	"countersign/internal/host/secret"
	"countersign/internal/host/secretadmin"
)

func secretCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "secret", Short: "Store, list and delete secrets",
		Long: `Store, list and delete secrets. No command prints one, and the log records each change by name.

NAME or vault:NAME is an age-encrypted file in state_dir. keychain:NAME is in the
OS keychain of the broker's account. 'backup' holds neither, nor the vault's key.`,
		Example: `  countersign-broker secret set search < token
  countersign-broker secret list
  countersign-broker secret delete keychain:search`,
	}
	cmd.AddCommand(&cobra.Command{
		Use: "set NAME", Short: "Store a secret from stdin, or from a prompt that does not echo", Args: oneSecret, RunE: setSecret,
		Example: "  countersign-broker secret set search < token",
	}, &cobra.Command{
		Use: "list", Short: "List the names of the stored secrets", Args: cobra.NoArgs, RunE: listSecrets,
		Example: "  countersign-broker secret list --json",
	}, &cobra.Command{
		Use: "delete NAME", Short: "Delete a stored secret", Args: oneSecret, RunE: deleteSecret,
		Example: "  countersign-broker secret delete search",
	}, loginCommand())
	return cmd
}

// oneSecret never repeats an argument, which may be a value typed by mistake.
func oneSecret(_ *cobra.Command, args []string) error {
	if len(args) == 1 {
		if store, _ := secretRef(args[0]).Stored(); store != "" {
			return nil
		}
	}
	return cli.Usagef("give one NAME, vault:NAME or keychain:NAME, of up to 64 letters, digits and _ - . @; a value is read from stdin, since every account can see arguments")
}

func secretRef(name string) secret.Ref {
	if !strings.Contains(name, ":") {
		name = "vault:" + name
	}
	return secret.Ref(name)
}

// openSecrets gives up root. With create, it makes state_dir if that is missing.
func openSecrets(cmd *cobra.Command, create bool) (*secretadmin.Store, error) {
	c, err := loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	warn := func(text string) { cmd.PrintErrln(text) }
	return secretadmin.Open(c, caller, create, warn)
}

// readSecret reads a value from stdin. On a terminal it prompts, and does not echo.
func readSecret(cmd *cobra.Command, ref secret.Ref) ([]byte, error) {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return io.ReadAll(io.LimitReader(cmd.InOrStdin(), secret.MaxSize+1))
	}
	line, err := hidden.Line(os.Stdin, cmd.ErrOrStderr(), fmt.Sprintf("Value of %s (not shown): ", ref))
	return []byte(line), err
}

func setSecret(cmd *cobra.Command, args []string) error {
	store, err := openSecrets(cmd, true)
	if err != nil {
		return err
	}
	ref := secretRef(args[0])
	value, err := readSecret(cmd, ref)
	if err != nil {
		return fmt.Errorf("cannot read the value: %w", err)
	}
	if err := store.Set(ref, string(value)); err != nil {
		return err
	}
	text := fmt.Sprintf("stored %s", ref)
	if store.UsedByConfig(ref) {
		text += "; the config uses it, so restart the broker"
	}
	return cli.Print(cmd, map[string]any{"stored": ref}, text)
}

func listSecrets(cmd *cobra.Command, _ []string) error {
	store, err := openSecrets(cmd, false)
	if err != nil {
		return err
	}
	refs, err := store.List()
	if err != nil {
		return err
	}
	var lines []string
	for _, ref := range refs {
		lines = append(lines, string(ref))
	}
	if lines == nil {
		lines = []string{"no secret is stored"}
	}
	return cli.Print(cmd, map[string]any{"secrets": refs}, strings.Join(lines, "\n"))
}

func deleteSecret(cmd *cobra.Command, args []string) error {
	store, err := openSecrets(cmd, false)
	if err != nil {
		return err
	}
	ref := secretRef(args[0])
	if err := store.Delete(ref); err != nil {
		return err
	}
	return cli.Print(cmd, map[string]any{"deleted": ref}, fmt.Sprintf("deleted %s", ref))
}
