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
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"countersign/internal/host/disk"
	"countersign/internal/worker/sandbox"
)

const (
	maxFiles = 50_000
	maxBytes = 512 << 20
	// searched is the PATH, for finding an interpreter and inside the sandbox.
	searched = "/usr/local/bin:/usr/bin:/bin"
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
	t := tree{ctx: ctx, root: root, into: into, room: maxBytes, buffer: make([]byte, 128<<10)}
	sum := sha256.New()
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err = errors.Join(err, ctx.Err()); err != nil || name == "." {
			return err
		}
		if code.Files++; code.Files > maxFiles {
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
	ctx    context.Context
	root   *os.Root
	into   string
	room   int64
	buffer []byte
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
	if t.room -= info.Size(); t.room < 0 {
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

// stamp changes when a file at or below one of the paths does. It reads no content, so each call can afford it.
// It means nothing once ctx has ended.
func stamp(ctx context.Context, paths ...string) (out [sha256.Size]byte) {
	sum, left := sha256.New(), maxFiles+1+len(paths)
	for _, path := range paths {
		_ = filepath.WalkDir(path, func(name string, _ fs.DirEntry, err error) error { // An error is part of the stamp.
			var st unix.Stat_t
			missing := unix.Lstat(name, &st)
			fmt.Fprintln(sum, name, err, missing, st.Ino, st.Size, st.Ctim)
			left--
			if left < 0 || ctx.Err() != nil {
				return fs.SkipAll
			}
			return nil
		})
	}
	return [sha256.Size]byte(sum.Sum(nil))
}

// interpreter returns the real path of a command's program, or "" if that is in the plugin's folder.
func interpreter(program string) (string, error) {
	candidates := []string{program}
	if !strings.Contains(program, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(searched) {
			candidates = append(candidates, filepath.Join(dir, program))
		}
	} else if filepath.IsLocal(program) {
		return "", nil
	}
	for _, path := range candidates {
		path, err := filepath.EvalSymlinks(path)
		if err == nil && disk.Within(path, "/usr", "/bin") {
			return path, nil
		}
	}
	return "", fmt.Errorf("%.100q is not a program below /usr or /bin; for one in the plugin's folder, start with ./", program)
}

// openProgram refuses a script, whose interpreter would escape the pin.
func openProgram(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened", filepath.Base(path))
	}
	var magic [4]byte
	if _, err := f.ReadAt(magic[:], 0); err != nil || string(magic[:]) != "\x7fELF" {
		f.Close()
		return nil, fmt.Errorf("%s is not a compiled program; for a script, name its interpreter first, as in: node index.js", filepath.Base(path))
	}
	return f, nil
}

// measure identifies a plugin's code, and copies its folder unless into is "".
// The caller closes the frozen interpreter, if there is one.
func measure(ctx context.Context, s Setup, into string) (code Code, sealed *sandbox.Frozen, err error) {
	if code, err = hashTree(ctx, s.Dir, into); err == nil {
		code.Interpreter, err = interpreter(s.Argv[0])
	}
	if err != nil {
		return code, nil, err
	}
	if code.Interpreter == "" {
		if into == "" {
			return code, nil, nil
		}
		f, err := openProgram(filepath.Join(into, s.Argv[0]))
		if err == nil {
			err = f.Close()
		}
		return code, nil, err
	}
	f, err := openProgram(code.Interpreter)
	if err != nil {
		return code, nil, err
	}
	defer f.Close()
	if sealed, err = sandbox.Freeze(io.LimitReader(disk.Cancelable(ctx, f), maxBytes)); err != nil {
		return code, nil, err
	}
	code.Binary = hex.EncodeToString(sealed.SHA256[:])
	return code, sealed, nil
}
