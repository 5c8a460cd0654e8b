package plugin

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// walkEvery bounds how long a change goes unnoticed that the kernel does not report: one by a hard link elsewhere, or on a network's file system.
// The plugin meanwhile runs from its private copy of what was approved.
const walkEvery = time.Minute

// folder tells whether a plugin's code may have changed, cheaply enough to ask before every call.
type folder struct {
	changes *changes // since it was walked; nil if the kernel gives none
	walked  time.Time
	tops    [sha256.Size]byte
	hash    [sha256.Size]byte
}

// metadata hashes the name, inode, size and ctime of the interpreter, and of all that is in the plugin's folder.
// It reads no content. If ctx ends, the result is meaningless.
func (f *folder) metadata(ctx context.Context, s Setup) [sha256.Size]byte {
	if s.URL != "" {
		return [sha256.Size]byte{}
	}
	program, _ := interpreter(s.Argv[0]) // If it is gone, the hash changes and start says so.
	sum := sha256.New()
	describeFile(sum, s.Dir)
	describeFile(sum, program)
	tops := [sha256.Size]byte(sum.Sum(nil))
	// guard "plugins: a change deep in the folder is noticed"
	if tops == f.tops && time.Since(f.walked) < walkEvery && f.changes.isQuiet() {
		return f.hash
	}

	f.close()
	f.changes = newChanges()
	left := maxFiles + 1
	_ = filepath.WalkDir(s.Dir, func(name string, entry fs.DirEntry, err error) error { // An error is part of the hash.
		if err != nil || entry.IsDir() {
			f.changes.add(name) // Before it is listed, so that nothing is missed.
		}
		fmt.Fprintln(sum, err)
		describeFile(sum, name)
		left--
		if left < 0 || ctx.Err() != nil {
			f.close()
			return fs.SkipAll
		}
		return nil
	})
	f.walked, f.tops, f.hash = time.Now(), tops, [sha256.Size]byte(sum.Sum(nil))
	return f.hash
}

func describeFile(to io.Writer, name string) {
	var st unix.Stat_t
	missing := unix.Lstat(name, &st)
	fmt.Fprintln(to, name, missing, st.Ino, st.Size, st.Ctim)
}

func (f *folder) close() { f.changes.close() }
