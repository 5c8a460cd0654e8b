//go:build linux && (amd64 || arm64)

package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"countersign/internal/host/disk"
	"countersign/internal/worker/sandbox/stage"
)

// system is what every program sees, read-only, where the host has it.
var system = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime",
}

// tempSpace is the bytes in /dev/shm, and in a /tmp that is not on disk, for the whole tree.
const tempSpace = 64 << 20

// layout collects bubblewrap's arguments, the descriptors that they name, and
// the Landlock rules that mirror them.
type layout struct {
	bare     bool // name no descriptor, so that a shell can run the arguments
	args     []string
	plan     stage.Plan
	files    []*os.File // descriptors from stage.FirstFreeFD on
	owned    []*os.File // to close once bubblewrap has started
	cgroup   *os.File   // the list of processes that the program joins, or nil
	hide     []string   // sorted, so that a folder comes before what it holds
	readOnly []string   // mounts to make read-only when all else is in place
}

func (l *layout) add(args ...string) { l.args = append(l.args, args...) }

// pass has bubblewrap inherit f, and returns its descriptor there.
func (l *layout) pass(f *os.File) string {
	l.files = append(l.files, f)
	return strconv.Itoa(stage.FirstFreeFD + len(l.files) - 1)
}

// own has f closed with the layout.
func (l *layout) own(f *os.File) *os.File {
	l.owned = append(l.owned, f)
	return f
}

func (l *layout) close() {
	for _, f := range l.owned {
		_ = f.Close()
	}
}

// text passes content as the descriptor argument of option.
func (l *layout) text(option, content string, rest ...string) error {
	f, err := memoryFile(strings.NewReader(content))
	if err != nil {
		return err
	}
	l.own(f)
	l.add(option, l.pass(f))
	l.add(rest...)
	return nil
}

func (l *layout) build(s Spec) error {
	if err := s.check(); err != nil {
		return err
	}
	l.hide = slices.Sorted(slices.Values(s.Hide))
	// --unshare-all only tries for a user namespace.
	l.add("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL",
		"--new-session", "--die-with-parent", "--as-pid-1", "--hostname", "sandbox")
	if err := l.base(s.Temp); err != nil {
		return err
	}
	for _, b := range s.Binds {
		if err := l.bind(b); err != nil {
			return err
		}
	}
	if !l.bare {
		if err := l.copies(s); err != nil {
			return err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.Links)) {
		l.add("--symlink", s.Links[path], path)
	}
	for _, path := range append(l.readOnly, "/dev", "/") {
		l.add("--remount-ro", path)
	}
	l.add("--chdir", cmp.Or(s.Dir, "/"))
	return nil
}

func (l *layout) base(temp *os.File) error {
	l.add("--perms", "0755", "--dir", "/etc")
	for _, path := range system {
		source, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue
		}
		if source != path && disk.Within(source, "/usr") {
			l.add("--symlink", source, path)
			continue
		}
		l.add("--ro-bind", source, path)
		l.plan.Read = append(l.plan.Read, path)
		if err := l.cover(source, path); err != nil {
			return err
		}
	}
	size := strconv.Itoa(tempSpace)
	l.add("--proc", "/proc", "--dev", "/dev", "--size", size, "--tmpfs", "/dev/shm")
	if temp == nil || l.bare {
		l.add("--size", size, "--tmpfs", "/tmp")
	} else {
		l.add("--bind-fd", l.pass(temp), "/tmp")
	}
	l.plan.Read = append(l.plan.Read, "/proc", "/etc")
	l.plan.Write = append(l.plan.Write, "/dev", "/tmp")
	return nil
}

func (l *layout) bind(b Bind) error {
	source, err := os.Readlink(fdPath(int(b.Source.Fd())))
	if err != nil {
		return fmt.Errorf("the source of %s: %w", b.Path, err)
	}
	rules := &l.plan.Read
	switch {
	case b.Writable:
		rules = &l.plan.Write
	case b.Sockets:
		rules = &l.plan.Sockets
	}
	*rules = append(*rules, b.Path)
	if l.bare {
		l.add(bindOption(b), source, b.Path)
		return l.cover(source, b.Path)
	}
	for _, part := range append([]Bind{b}, b.Pins...) {
		l.add(bindOption(part)+"-fd", l.pass(part.Source), part.Path)
	}
	// guard "sandbox: hidden paths are covered"
	return l.cover(source, b.Path)
}

func bindOption(b Bind) string {
	if b.Writable {
		return "--bind"
	}
	return "--ro-bind"
}

// copies adds the frozen files, and a minimal /etc.
func (l *layout) copies(s Spec) error {
	// Programs look up their own account, which the host need not list.
	texts := map[string]string{
		"/etc/passwd": fmt.Sprintf("sandbox:x:%d:%d::%s:/bin/sh\n", os.Getuid(), os.Getgid(), cmp.Or(s.Getenv("HOME"), "/tmp")),
		"/etc/group":  fmt.Sprintf("sandbox:x:%d:\n", os.Getgid()),
		"/etc/hosts":  "127.0.0.1 localhost sandbox\n",
	}
	maps.Copy(texts, s.Texts)
	for _, path := range slices.Sorted(maps.Keys(texts)) {
		if err := l.text("--file", texts[path], path); err != nil {
			return err
		}
	}
	for i, file := range s.Files {
		f, err := os.Open(fdPath(int(file.Content.file.Fd()))) // with a position of its own
		if err != nil {
			return fmt.Errorf("the content of %s: %w", file.Path, err)
		}
		l.own(f)
		switch covers := disk.Within(file.Path, system...) || s.showsReadOnly(file.Path); {
		case covers && canExecuteIn(s.Copies):
			named, err := copyTo(filepath.Join(s.Copies, strconv.Itoa(i)), f)
			if err != nil {
				return err
			}
			l.add("--ro-bind-fd", l.pass(l.own(named)), file.Path)
		case covers:
			l.add("--perms", "0555", "--ro-bind-data", l.pass(f), file.Path)
		default:
			l.add("--perms", "0555", "--file", l.pass(f), file.Path)
		}
		l.plan.Read = append(l.plan.Read, file.Path)
	}
	return nil
}

func canExecuteIn(dir string) bool {
	var mount unix.Statfs_t
	err := unix.Statfs(dir, &mount)
	return err == nil && mount.Flags&unix.ST_NOEXEC == 0
}

// copyTo writes a new executable file, and returns it opened for mounting.
func copyTo(path string, content io.Reader) (*os.File, error) {
	// A child that is forked meanwhile would hold the file open for writing, and the kernel would then refuse to run it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(f, content)
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// BareArgv is the command that runs the program under bubblewrap alone, with the
// same namespaces and mounts. It is a benchmark's baseline and no sandbox to
// rely on: it has no files, filter, Landlock or limits, and keeps the environment.
func BareArgv(s Spec) ([]string, error) {
	host := Probe()
	if err := host.admit(Spec{}); err != nil {
		return nil, err
	}
	l := layout{bare: true, args: []string{host.Bubblewrap}}
	if err := l.build(s); err != nil {
		return nil, err
	}
	return slices.Concat(l.args, []string{"--", s.Path}, s.Argv[1:]), nil
}
