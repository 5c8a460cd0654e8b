package plugin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"countersign/internal/host/disk"
)

// hashTree hashes a folder. Unless into is "", it also writes there the very bytes that it hashed.
func hashTree(ctx context.Context, dir, into string) (code Code, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return code, err
	}
	defer root.Close()
	// Whoever owns a folder above it could have swapped in a link since its path was judged.
	if opened, err := realPath(root); err != nil || opened != dir {
		return code, errors.Join(fmt.Errorf("%s is behind a link", dir), err)
	}
	t := tree{ctx: ctx, root: root, into: into, remaining: maxBytes, buffer: make([]byte, 128<<10)}
	sum := sha256.New()
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		err = errors.Join(err, ctx.Err())
		if err != nil || name == "." {
			return err
		}
		code.Files++
		if code.Files > maxFiles {
			return fmt.Errorf("it has more than %d files", maxFiles)
		}
		what, err := t.entry(name, entry.Type())
		fmt.Fprintf(sum, "%q %q\n", name, what)
		return err
	})
	code.Tree = hex.EncodeToString(sum.Sum(nil))
	return code, err
}

func realPath(root *os.Root) (string, error) {
	f, err := root.Open(".")
	if err != nil {
		return "", err
	}
	defer f.Close()
	return os.Readlink(fmt.Sprintf("/proc/self/fd/%d", f.Fd()))
}

type tree struct {
	ctx       context.Context
	root      *os.Root
	into      string
	remaining int64
	buffer    []byte
}

// entry describes one entry, and copies it.
func (t *tree) entry(name string, kind fs.FileMode) (what string, err error) {
	copied := filepath.Join(t.into, name)
	switch kind {
	case fs.ModeDir:
		if t.into != "" {
			err = os.Mkdir(copied, 0o700)
		}
		return "folder", err
	case fs.ModeSymlink:
		target, err := t.root.Readlink(name)
		if err == nil {
			_, err = t.root.Stat(name) // A link out of the folder would bring in code that is not pinned.
		}
		if err == nil && t.into != "" {
			err = os.Symlink(target, copied)
		}
		return "link " + target, err
	case 0:
		return t.file(name, copied)
	}
	return "", fmt.Errorf("%s is not a file, folder or link", name)
}

func (t *tree) file(name, copied string) (string, error) {
	f, err := t.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(fmt.Errorf("%s changed while it was read", name), err)
	}
	t.remaining -= info.Size()
	if t.remaining < 0 {
		return "", fmt.Errorf("it holds more than %d MiB", maxBytes>>20)
	}
	sum, mode := sha256.New(), 0o400|info.Mode()&0o100
	var to io.Writer = sum
	if t.into != "" {
		out, err := os.OpenFile(copied, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return "", err
		}
		defer out.Close()
		to = io.MultiWriter(sum, out)
	}
	// guard "plugins: copying stops with its context"
	_, err = io.CopyBuffer(to, io.LimitReader(disk.Cancelable(t.ctx, f), info.Size()), t.buffer)
	return fmt.Sprintf("file %o %x", mode, sum.Sum(nil)), err
}
