package secret

import (
	"errors"
	"fmt"
	"time"

	"github.com/zalando/go-keyring"
)

const (
	service = "countersign"
	// keychainTimeout bounds a call, since a locked keychain waits for a person who may not be there.
	keychainTimeout = 20 * time.Second
)

// keychain is the account's OS keychain. That cannot be listed, so the folder holds an empty file for each name.
type keychain struct{ folder }

func (k keychain) get(name string) (string, error) {
	return callKeychain(func() (string, error) { return keyring.Get(service, name) })
}

func (k keychain) set(name, value string) error {
	if _, err := callKeychain(func() (string, error) { return "", keyring.Set(service, name, value) }); err != nil {
		return err
	}
	return replace(k.path(name), nil)
}

func (k keychain) remove(name string) error {
	_, err := callKeychain(func() (string, error) { return "", keyring.Delete(service, name) })
	if err != nil && !errors.Is(err, ErrNotSet) {
		return err
	}
	if listErr := k.folder.remove(name); !errors.Is(listErr, ErrNotSet) {
		return listErr
	}
	return err
}

func callKeychain(call func() (string, error)) (string, error) {
	type reply struct {
		value string
		err   error
	}
	replies := make(chan reply, 1)
	go func() {
		value, err := call()
		replies <- reply{value, err}
	}()
	select {
	case r := <-replies:
		if errors.Is(r.err, keyring.ErrNotFound) {
			return "", ErrNotSet
		}
		if r.err != nil {
			return "", fmt.Errorf("cannot use this account's keychain (%s); unlock it, or use vault: instead", r.err.Error())
		}
		return r.value, nil
	case <-time.After(keychainTimeout):
		return "", errors.New("this account's keychain did not answer; unlock it, or use vault: instead")
	}
}
