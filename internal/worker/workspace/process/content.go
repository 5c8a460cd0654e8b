package process

import (
	"bytes"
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

	"countersign/internal/host/disk"
	"countersign/internal/request/reasons"
	"countersign/internal/text/interpreter"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/sandbox"
)

const (
	maxHashed = 256 << 20 // bytes of all the files of one call
	maxShown  = 16 << 10  // bytes of a script in the preview
)

var errTooLarge = effect.Refuse(reasons.TooLarge, "the program and its scripts hold more than %d MiB", maxHashed>>20)

// content is a file as it was read once.
type content struct {
	name   string
	inside string // where the program finds the frozen copy
	digest string
	size   int64
	head   []byte // up to maxShown bytes
}

func (c content) String() string {
	return fmt.Sprintf("%s, %d bytes, sha256 %s", c.name, c.size, c.digest)
}

// Write keeps the start of the very bytes that are hashed.
func (c *content) Write(p []byte) (int, error) {
	c.head = append(c.head, p[:min(len(p), maxShown-len(c.head))]...)
	c.size += int64(len(p))
	return len(p), nil
}

// read hashes a file, and with freeze gives the sandbox a copy that nobody can change.
func (l *launch) read(f *os.File, name string, freeze bool) (content, error) {
	c, remaining := content{name: name, inside: name}, maxHashed-l.hashed
	info, err := f.Stat()
	if err != nil {
		return c, err
	}
	if info.Size() > remaining {
		return c, errTooLarge
	}
	// guard "programs: hashing stops with its context"
	source := io.TeeReader(io.LimitReader(disk.Cancelable(l.ctx, f), remaining+1), &c)
	if freeze {
		frozen, err := sandbox.Freeze(source)
		if err != nil {
			return c, err
		}
		if !l.inPlace(name) {
			c.inside = fmt.Sprintf("/sealed/%d/%s", len(l.spec.Files), filepath.Base(name))
		}
		c.digest = hex.EncodeToString(frozen.SHA256[:])
		l.spec.Files = append(l.spec.Files, sandbox.File{Content: frozen, Path: c.inside})
	} else {
		hash := sha256.New()
		if _, err := io.Copy(hash, source); err != nil {
			return c, err
		}
		c.digest = hex.EncodeToString(hash.Sum(nil))
	}
	l.hashed += c.size
	if c.size > remaining {
		return c, errTooLarge
	}
	return c, nil
}

// readProgram reads a file that will run.
func (l *launch) readProgram(f *os.File, name string) (content, error) {
	return l.read(f, name, l.freeze)
}

// bindArguments binds each file of the workspace that an argument names. A script
// is replaced by its frozen copy. Any other file stays where it is, since the
// program may be meant to change it.
func (l *launch) bindArguments() error {
	wantsScript := interpreter.Is(l.names[0]) && !strings.HasPrefix(l.names[0], "./")
	for i, word := range l.spec.Argv[1:] {
		if _, ok := l.workspace.local(word); !ok {
			continue
		}
		script := wantsScript || l.options.Flags["seal_files"]
		f, name, err := l.workspace.open(word, 0)
		switch {
		case err == nil:
			err = l.bind(i+1, f, "./"+name, script)
			_ = f.Close()
			if err != nil {
				return err
			}
			wantsScript = false
		case script && !namesNoFile(err):
			return effect.Refuse(reasons.InvalidScript, "argument %d is a file that the broker cannot read, or a link that is absolute or leaves the workspace; name the script itself", i+1)
		}
	}
	if wantsScript {
		l.show("Script", "NONE IS BOUND: this interpreter runs whatever its arguments, its input or the workspace then hold")
	}
	return nil
}

func namesNoFile(err error) bool {
	for _, cause := range []error{fs.ErrNotExist, errNotFile, syscall.ENOTDIR, syscall.ENAMETOOLONG} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}

func (l *launch) bind(i int, f *os.File, name string, script bool) error {
	c, err := l.read(f, name, script && l.freeze)
	fact := fmt.Sprint("argument ", i)
	switch {
	case !script && errors.Is(err, errTooLarge):
		l.plan.Facts[fact] = name
		l.show("File", name+", NOT BOUND: it is too large to hash")
		return nil
	case err != nil:
		return err
	case script:
		l.spec.Argv[i] = c.inside
		l.show("Script", c.String())
		l.showText(c)
	default:
		l.show("File", c.String()+"; checked at the start, but not held still")
	}
	l.plan.Facts[fact] = c.digest + " " + name
	return nil
}

func (l *launch) showText(c content) {
	switch {
	case bytes.IndexByte(c.head, 0) >= 0:
		l.show("Its text", "NOT SHOWN: it is binary")
	case c.size > maxShown:
		l.show(fmt.Sprintf("Its text, PARTIAL: the first %d bytes", maxShown), string(c.head))
	default:
		l.show("Its text", string(c.head))
	}
}
