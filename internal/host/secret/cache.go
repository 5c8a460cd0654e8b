package secret

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// cacheFor bounds how long a change to a keychain goes unseen, if it is made by another program.
const cacheFor = time.Minute

// Cache spares a reader the decrypting of a stored secret that has not been set or deleted since it was last read.
type Cache struct {
	Resolver Resolver

	mu      sync.Mutex
	entries map[Ref]cached
}

type cached struct {
	value string
	file  fs.FileInfo // which setting the secret replaces
	read  time.Time
}

// Read returns the secret of a vault: or keychain: reference, and calls read if it does not have that.
func (c *Cache) Read(ref Ref, read func() (string, error)) (string, error) {
	store, name := ref.Stored()
	file, err := os.Stat(folder(filepath.Join(c.Resolver.Dir, store)).path(name))
	if err != nil {
		return read()
	}
	c.mu.Lock()
	old, ok := c.entries[ref]
	c.mu.Unlock()
	// guard "proxy: a secret that is set again is read again"
	if ok && os.SameFile(old.file, file) && old.file.ModTime().Equal(file.ModTime()) && time.Since(old.read) < cacheFor {
		return old.value, nil
	}
	value, err := read()
	if err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[Ref]cached{}
	}
	c.entries[ref] = cached{value, file, time.Now()}
	return value, nil
}
