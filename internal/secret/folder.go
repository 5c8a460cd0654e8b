package secret

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const suffix = ".secret"

// folder holds a file for each name, so that writers of different names cannot undo each other.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name+suffix) }

func (f folder) names() (names []string, err error) {
	entries, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			names = append(names, name)
		}
	}
	return names, err
}

func (f folder) remove(name string) error {
	if err := os.Remove(f.path(name)); errors.Is(err, fs.ErrNotExist) {
		return ErrNotSet
	} else if err != nil {
		return err
	}
	return syncDir(string(f))
}

// replace writes a private file whole or not at all.
func replace(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
