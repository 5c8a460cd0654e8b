package secret

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"filippo.io/age"
)

// vault keeps each secret in an age file. The plain text is the name, a line break and the value.
type vault struct {
	folder
	key      Ref
	keychain keychain
}

func (v vault) get(name string) (string, error) {
	sealed, err := os.ReadFile(v.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", ErrNotSet
	}
	if err != nil {
		return "", err
	}
	key, err := v.identity()
	if err != nil {
		return "", err
	}
	var text []byte
	opened, err := age.Decrypt(bytes.NewReader(sealed), key)
	if err == nil {
		text, err = io.ReadAll(opened)
	}
	// A file copied over another must not send one service's key to the other.
	value, named := strings.CutPrefix(string(text), name+"\n")
	if err != nil || !named {
		return "", fmt.Errorf("%s is damaged, renamed, or sealed with a key other than %s; set the secret again", v.path(name), v.key)
	}
	return value, nil
}

func (v vault) set(name, value string) error {
	key, err := v.identityOrNew()
	if err != nil {
		return err
	}
	var sealed bytes.Buffer
	w, err := age.Encrypt(&sealed, key.Recipient())
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, name+"\n"+value)
	err = errors.Join(err, w.Close())
	if err != nil {
		return err
	}
	return replace(v.path(name), sealed.Bytes())
}

func (v vault) identity() (*age.X25519Identity, error) {
	var text string
	var err error
	if _, name := v.key.Stored(); name != "" {
		text, err = v.keychain.get(name)
	} else {
		text, err = v.key.Read()
	}
	if errors.Is(err, ErrNotSet) || errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the vault's key %s: %w; put it back, or delete the vault's secrets and set them again", v.key, fs.ErrNotExist)
	}
	if err != nil {
		return nil, fmt.Errorf("the vault's key: %w", err)
	}
	// The parser's error could quote the key.
	if keys, _ := age.ParseIdentities(strings.NewReader(text)); len(keys) == 1 {
		if key, ok := keys[0].(*age.X25519Identity); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("the vault's key %s is not one X25519 key as age-keygen writes it", v.key)
}

// identityOrNew makes a key only for an empty vault, and under a lock: a second key would orphan what the first sealed.
func (v vault) identityOrNew() (*age.X25519Identity, error) {
	if err := os.MkdirAll(string(v.folder), 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(string(v.folder))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	key, err := v.identity()
	if names, listErr := v.names(); !errors.Is(err, fs.ErrNotExist) || len(names) > 0 || listErr != nil {
		return key, err
	}
	key, err = age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	if _, name := v.key.Stored(); name != "" {
		return key, v.keychain.set(name, key.String())
	}
	return key, replace(v.key.File(), []byte(key.String()+"\n"))
}
