package secret

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/zalando/go-keyring"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, r Resolver, ref Ref, want string) {
	t.Helper()
	if got, err := r.Read(ref); got != want || (err != nil) != (want == "") {
		t.Fatalf("%s: got %q, %v; want %q", ref, got, err, want)
	}
}

func TestBothStoresSetReplaceListAndDelete(t *testing.T) {
	keyring.MockInit()
	for _, ref := range []Ref{"vault:search", "keychain:search", "vault:.."} {
		r := Resolver{Dir: t.TempDir()}
		holds(t, r, ref, "")
		must(t, r.Set(ref, "first-value"))
		must(t, r.Set(ref, "second-value\nof two lines"))
		holds(t, r, ref, "second-value\nof two lines")
		if refs, err := r.List(); err != nil || !slices.Equal(refs, []Ref{ref}) {
			t.Errorf("listed %q, %v", refs, err)
		}
		must(t, filepath.WalkDir(r.Dir, func(path string, d fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path)
			info, err := d.Info()
			if path != r.Dir && (strings.Contains(string(data), "-value") || info.Mode()&0o077 != 0) {
				t.Errorf("%s shows the value, or has mode %v", path, info.Mode())
			}
			return err
		}))
		must(t, r.Delete(ref))
		holds(t, r, ref, "")
		if refs, _ := r.List(); len(refs) > 0 || !errors.Is(r.Delete(ref), ErrNotSet) {
			t.Errorf("%s is still there", ref)
		}
	}
}

func TestConcurrentFirstSetsLoseNothing(t *testing.T) {
	r := Resolver{Dir: t.TempDir()}
	var all sync.WaitGroup
	for i := range 16 {
		all.Go(func() {
			if err := r.Set(Ref(fmt.Sprint("vault:s", i)), fmt.Sprint("value", i)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for i := range 16 {
		holds(t, r, Ref(fmt.Sprint("vault:s", i)), fmt.Sprint("value", i))
	}
}

func TestVaultNoticesASwappedFileAndALostKey(t *testing.T) {
	r := Resolver{Dir: t.TempDir()}
	must(t, errors.Join(r.Set("vault:a", "value-a"), r.Set("vault:b", "value-b"), r.Set("vault:c", "value-c")))
	must(t, os.Rename(r.vault().path("c"), r.vault().path("b")))
	holds(t, r, "vault:b", "")
	key := filepath.Join(r.Dir, "vault.key")
	must(t, os.Rename(key, key+".away"))
	holds(t, r, "vault:a", "")
	if r.Set("vault:d", "value-d") == nil {
		t.Error("a second key was made for a vault that holds secrets")
	}
	must(t, os.Rename(key+".away", key))
	holds(t, r, "vault:a", "value-a")
}

func TestVaultKeyCanLiveInTheKeychain(t *testing.T) {
	keyring.MockInit()
	r := Resolver{Dir: t.TempDir(), VaultKey: "keychain:key"}
	must(t, r.Set("vault:a", "value-a"))
	if r.Set(r.VaultKey, "other") == nil || r.Delete(r.VaultKey) == nil {
		t.Error("the vault's key could be replaced or deleted")
	}
	holds(t, r, "vault:a", "value-a")
	holds(t, Resolver{Dir: r.Dir}, "vault:a", "")
	keyring.MockInitWithError(errors.New("locked"))
	holds(t, r, "vault:a", "")
}

func TestBadNamesAndValuesAreNotStoredOrRepeated(t *testing.T) {
	r := Resolver{Dir: t.TempDir()}
	for ref, value := range map[Ref]string{"vault:../sk_x": "v", "sk_x": "v", "file:sk_x": "v", "vault:": "v", "vault:a": "", "vault:b": strings.Repeat("v", MaxSize+1)} {
		if err := r.Set(ref, value); err == nil || strings.Contains(err.Error(), "sk_x") {
			t.Errorf("%s: %v", ref, err)
		}
	}
	if entries, _ := os.ReadDir(r.Dir); len(entries) > 0 {
		t.Errorf("left %v", entries)
	}
}

func TestReservedSecretIsNotRead(t *testing.T) {
	r := Resolver{Dir: t.TempDir(), Reserved: []Ref{"vault:stripe"}}
	must(t, errors.Join(r.Set("vault:stripe", "value-a"), r.Set("vault:other", "value-b")))
	holds(t, r, "vault:stripe", "")
	holds(t, r, "vault:other", "value-b")
}
