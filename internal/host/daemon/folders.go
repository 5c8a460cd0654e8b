package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"countersign/internal/host/account"
	"countersign/internal/host/config"
	"countersign/internal/monitor/keys"
	"countersign/internal/request/wire"
)

// Prepare makes the folders. Started as root on a state directory of another account's, the broker becomes that account.
func Prepare(c *config.Config) error {
	if err := errors.Join(makeDir(filepath.Dir(c.StateDir), 0o755), makeDir(c.StateDir, 0o700)); err != nil {
		return err
	}
	uid, gid, err := account.Owner(c.StateDir)
	if err != nil {
		return err
	}
	if err := makePublicDir(c.PublicDir, uid, gid); err != nil {
		return err
	}
	if err := account.BecomeOwner(c.StateDir); err != nil {
		return err
	}
	if uid != account.Self() {
		return fmt.Errorf("%s belongs to uid %d; run the broker as that account, or give the folder to this one", c.StateDir, uid)
	}
	if info, err := os.Stat(c.StateDir); err == nil && info.Mode()&0o077 != 0 {
		// A folder that someone has just made for the broker holds nothing to have leaked.
		if _, err := os.Stat(filepath.Join(c.StateDir, keys.File)); err == nil {
			return fmt.Errorf("other accounts can enter %s, which holds the signing key; run chmod 700 on it", c.StateDir)
		}
		if err := os.Chmod(c.StateDir, 0o700); err != nil {
			return err
		}
	}
	return makeDir(filepath.Dir(filepath.Join(c.PublicDir, wire.AgentSocket)), 0o755)
}

// makePublicDir makes public_dir if it is missing. Root gives the new folder to the broker's account.
func makePublicDir(path string, uid, gid uint32) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := makeDir(path, 0o755); err != nil {
		return err
	}
	if account.Self() != 0 {
		return nil
	}
	return os.Lchown(path, int(uid), int(gid))
}

// makeDir makes a folder that is missing, and its parents, with a mode that no umask narrows.
func makeDir(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil {
		return fmt.Errorf("%w; create it, owned by the broker's account", err)
	}
	return os.Chmod(path, mode)
}
