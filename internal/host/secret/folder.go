package secret

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"countersign/internal/host/disk"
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
	return disk.SyncDir(string(f))
}

// replace writes a private file whole or not at all.
func replace(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return disk.WriteFile(path, data, 0o600)
}
