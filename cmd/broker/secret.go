package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"countersign/internal/cli"
	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/host/secret"
	"countersign/internal/monitor/ledger"
	"countersign/internal/text/redact"
	"countersign/pkg/audit"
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
	})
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

// openSecrets gives up root. The broker may need a secret to start, so with create it makes state_dir as serve would.
func openSecrets(cmd *cobra.Command, create bool) (*config.Config, error) {
	c, err := loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	if err = account.BecomeOwner(c.StateDir); errors.Is(err, fs.ErrNotExist) {
		if err = nil; create {
			err = daemon.Prepare(c)
		}
	}
	return c, err
}

// logSecret records a change before it is made. It does without a record only
// where there is no ledger to be had yet, or where this secret is the way to it.
func logSecret(cmd *cobra.Command, c *config.Config, change string, ref secret.Ref) error {
	l, err := ledger.Open(c.Ledger())
	if err == nil {
		defer l.Close()
		err = l.Write(func(tx *ledger.Tx) error {
			tx.Append(caller.Stamp(audit.Record{Type: audit.Secret, Reason: change, Detail: map[string]string{"name": string(ref)}}))
			return nil
		})
	}
	switch {
	case err == nil, errors.Is(err, ledger.ErrNone):
		return nil
	case ref == c.Database, errors.Is(err, secret.ErrNotSet):
		cmd.PrintErrf("this change is not in the log, which cannot be reached without %s\n", c.Database)
		return nil
	}
	return fmt.Errorf("%s was not changed, since that cannot be logged: %w", ref, err)
}

func setSecret(cmd *cobra.Command, args []string) error {
	c, err := openSecrets(cmd, true)
	if err != nil {
		return err
	}
	ref := secretRef(args[0])
	var value []byte
	if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
		cmd.PrintErrf("Value of %s (not shown): ", ref)
		value, err = term.ReadPassword(fd)
		cmd.PrintErrln()
	} else {
		value, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), secret.MaxSize+1))
	}
	if err != nil {
		return fmt.Errorf("cannot read the value: %w", err)
	}
	if len(value) > secret.MaxSize {
		return fmt.Errorf("the value has more than %d bytes, and was not stored", secret.MaxSize)
	}
	clean := secret.Clean(string(value))
	switch {
	case len(clean) < redact.Shortest:
		return fmt.Errorf("the value is empty, or has under %d bytes and could not be scrubbed; it was not stored", redact.Shortest)
	case strings.Contains(clean, "\x00"):
		return errors.New("the value holds a NUL byte, as a file saved in UTF-16 does, and was not stored; save it as UTF-8")
	}
	if err := logSecret(cmd, c, "set", ref); err != nil {
		return err
	}
	if err := c.Secrets().Set(ref, clean); err != nil {
		return err
	}
	text := fmt.Sprintf("stored %s", ref)
	if c.Secrets().Reserves(ref) {
		text += "; the config uses it, so restart the broker"
	}
	return cli.Print(cmd, map[string]any{"stored": ref}, text)
}

func listSecrets(cmd *cobra.Command, _ []string) error {
	c, err := openSecrets(cmd, false)
	if err != nil {
		return err
	}
	refs, err := c.Secrets().List()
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
	c, err := openSecrets(cmd, false)
	if err != nil {
		return err
	}
	ref := secretRef(args[0])
	if refs, err := c.Secrets().List(); err != nil {
		return err
	} else if !slices.Contains(refs, ref) {
		return fmt.Errorf("there is no secret %s; see 'countersign-broker secret list'", ref)
	}
	if err := logSecret(cmd, c, "delete", ref); err != nil {
		return err
	}
	if err := c.Secrets().Delete(ref); err != nil {
		return err
	}
	return cli.Print(cmd, map[string]any{"deleted": ref}, fmt.Sprintf("deleted %s", ref))
}
