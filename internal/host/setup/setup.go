// Package setup writes the files of a new installation.
package setup

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/host/secret"
)

var (
	//go:embed templates/broker.toml
	configTemplate []byte
	//go:embed templates/policy.toml
	policyTemplate []byte
)

// Write writes a commented config at configPath, and beside it a policy and an empty file for
// each secret. It overwrites nothing, and it sets the process's umask.
func Write(configPath string) (policyPath string, err error) {
	policyPath = filepath.Join(filepath.Dir(configPath), "policy.toml")
	for _, path := range []string{configPath, policyPath} {
		if _, err := os.Lstat(path); err == nil {
			return "", fmt.Errorf("%s exists, and init overwrites nothing; edit it, or give --config a path in another folder", path)
		}
	}
	if err := writeFiles(configPath, policyPath); err != nil {
		return "", fmt.Errorf("%w; run this as root, or give --config a path that you can write", err)
	}
	return policyPath, nil
}

func writeFiles(configPath, policyPath string) error {
	// The broker's account must be able to read what root writes here, and neither file holds a secret.
	syscall.Umask(0o022)
	if err := os.MkdirAll(filepath.Dir(configPath), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(configPath, configTemplate, 0o644); err != nil {
		return err
	}
	if err := os.WriteFile(policyPath, policyTemplate, 0o644); err != nil {
		return err
	}
	c, err := config.Load(configPath)
	if c == nil {
		return err
	}
	for _, ref := range []secret.Ref{c.Twilio.AuthToken, c.Stripe.Key} {
		if err := createPrivate(ref.File(), c.StateDir); err != nil {
			return err
		}
	}
	return nil
}

// createPrivate makes an empty file for a secret, so that an editor does not create it for all
// to read. Root gives it to the owner of stateDir. A file that exists is left as it is.
func createPrivate(path, stateDir string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	uid, gid, noOwner := account.Owner(stateDir)
	if noOwner == nil && account.Self() == 0 {
		err = f.Chown(int(uid), int(gid))
	}
	return errors.Join(err, f.Close())
}
