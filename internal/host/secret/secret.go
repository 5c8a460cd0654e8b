// Package secret turns references to secrets into their values.
package secret

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/text/lazy"
)

// MaxSize is the most bytes in a stored secret.
const MaxSize = 64 << 10

// ErrNotSet means that a store has no secret of that name.
var ErrNotSet = errors.New("it is not set; store it with 'countersign-broker secret set'")

var stored = lazy.Regexp(`^(vault|keychain):([A-Za-z0-9_.@-]{1,64})$`)

// Ref names a secret without holding it, such as "file:/etc/countersign/stripe-key".
type Ref string

// File returns the path of a file: reference, or "".
func (r Ref) File() string {
	if path, ok := strings.CutPrefix(string(r), "file:"); ok {
		return path
	}
	return ""
}

// Stored returns the store and the name of a vault: or keychain: reference, or "" for both.
func (r Ref) Stored() (store, name string) {
	if m := stored().FindStringSubmatch(string(r)); m != nil {
		return m[1], m[2]
	}
	return "", ""
}

// Clean returns a secret without the line ending or byte order mark that an editor adds.
func Clean(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

// Read returns the secret of a file: reference. A Resolver reads every kind.
func (r Ref) Read() (string, error) {
	if r.File() == "" {
		return "", errors.New(`this secret must be a reference such as "file:NAME"`)
	}
	data, err := os.ReadFile(r.File())
	if err != nil {
		return "", fmt.Errorf("cannot read a secret: %w", err)
	}
	value := Clean(string(data))
	if value == "" {
		return "", fmt.Errorf("%s is empty; put the secret in it", r.File())
	}
	return value, nil
}

// store keeps secrets by name. Several processes may use one at once.
type store interface {
	get(name string) (string, error)
	set(name, value string) error
	remove(name string) error
	names() ([]string, error)
}

// Resolver reads and administers one broker's secrets. It caches nothing.
type Resolver struct {
	Dir      string // the broker's state folder
	VaultKey Ref    // file: or keychain:; by default vault.key in Dir
	Reserved []Ref  // stored secrets that Read refuses
}

func (r Resolver) keychain() keychain { return keychain{folder(filepath.Join(r.Dir, "keychain"))} }

func (r Resolver) vault() vault {
	if r.VaultKey == "" {
		r.VaultKey = Ref("file:" + filepath.Join(r.Dir, "vault.key"))
	}
	return vault{folder(filepath.Join(r.Dir, "vault")), r.VaultKey, r.keychain()}
}

func (r Resolver) stores() map[string]store {
	return map[string]store{"vault": r.vault(), "keychain": r.keychain()}
}

// withStore calls do with the store and the name of a reference. A reference that is malformed may be a value, so it is not repeated.
func (r Resolver) withStore(ref Ref, do func(s store, name string) error) error {
	kind, name := ref.Stored()
	if kind == "" {
		return errors.New("a stored secret is vault:NAME or keychain:NAME, with up to 64 letters, digits and _ - . @")
	}
	if err := do(r.stores()[kind], name); err != nil {
		return fmt.Errorf("secret %s: %w", ref, err)
	}
	return nil
}

// Reserves reports whether Read refuses a reference. Letter case does not count, as on some file systems.
func (r Resolver) Reserves(ref Ref) bool {
	return slices.ContainsFunc(r.Reserved, func(own Ref) bool { return strings.EqualFold(string(own), string(ref)) })
}

// Read returns the secret of a file:, vault: or keychain: reference.
func (r Resolver) Read(ref Ref) (value string, err error) {
	if ref.File() != "" {
		return ref.Read()
	}
	err = r.withStore(ref, func(s store, name string) (err error) {
		// guard "secrets: a provider's key is reserved"
		if r.Reserves(ref) {
			return errors.New("the broker's config uses it, so no policy may; store another under a new name")
		}
		value, err = s.get(name)
		return err
	})
	return value, err
}

// Set stores a secret, in place of any earlier one of that name.
func (r Resolver) Set(ref Ref, value string) error {
	return r.withStore(ref, func(s store, name string) error {
		switch {
		case ref == r.VaultKey:
			return errors.New("it is the vault's key, and the vault would be lost; choose another name")
		case value == "":
			return errors.New("the value is empty")
		case len(value) > MaxSize:
			return fmt.Errorf("the value has more than %d bytes", MaxSize)
		}
		return s.set(name, value)
	})
}

// Delete removes a stored secret.
func (r Resolver) Delete(ref Ref) error {
	return r.withStore(ref, func(s store, name string) error {
		if ref == r.VaultKey {
			return errors.New("it is the vault's key, and the vault would be lost; remove vault_key from the config first")
		}
		return s.remove(name)
	})
}

// List returns the stored secrets in order. It opens none.
func (r Resolver) List() ([]Ref, error) {
	refs := []Ref{}
	for kind, s := range r.stores() {
		names, err := s.names()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			refs = append(refs, Ref(kind+":"+name))
		}
	}
	slices.Sort(refs)
	return refs, nil
}
