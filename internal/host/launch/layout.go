package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"countersign/internal/host/account"
	"countersign/internal/host/disk"
	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker/sandbox"
	"countersign/internal/worker/sandbox/space"
	"countersign/internal/worker/workspace/files"
)

// Where a confined agent finds what it is given.
const (
	confinedDir = "/run/countersign"
	confinedBin = "/countersign/bin"
	confinedCmd = "/countersign/command"
)

// layout opens all that an agent may see.
type layout struct {
	Agent
	spec  sandbox.Spec
	root  string // the workspace with its links resolved, or ""
	store space.Store
	space *space.Space
}

func (l *layout) close() {
	if l.space != nil {
		l.space.Close()
	}
}

func (l *layout) build(described attach.Sandbox) error {
	l.spec = sandbox.Spec{
		Argv: l.Argv, Dir: "/tmp", Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Terminal: ownTerminal() != nil,
		Limits: sandbox.Limits{TotalMemory: l.Memory},
	}
	l.spec.Hide = slices.Concat(l.Hide, sandbox.RealPaths(described.Hidden, nil), []string{disk.Resolve(l.Broker)})
	if private := wire.PrivateDir(); private != "" {
		// guard "run: the private broker is out of sight"
		l.spec.Hide = append(l.spec.Hide, disk.Resolve(private))
	}
	if err := l.addWorkspace(described.Root); err != nil {
		return err
	}
	if err := l.addBroker(); err != nil {
		return err
	}
	searchPath, err := l.addPrograms()
	if err != nil {
		return err
	}

	home := "/tmp"
	if l.Home {
		home = space.Home
	}
	l.spec.DefaultEnv("PATH="+searchPath, "HOME="+home, "COUNTERSIGN_DIR="+confinedDir)
	l.spec.DefaultEnv(slices.DeleteFunc(slices.Clone(l.Env), isProxySetting)...)
	return l.addSpace(described.Subject)
}

// isProxySetting reports whether a variable names a proxy, which could only be one that the sandbox cannot reach.
func isProxySetting(pair string) bool {
	name, _, _ := strings.Cut(strings.ToLower(pair), "=")
	return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy", "no_proxy"}, name)
}

// show adds a read-only bind. Its source stays open until this process exits.
func (l *layout) show(source, path string) error {
	f, err := os.Open(source)
	if err != nil {
		return fmt.Errorf("%w; the agent's account (uid %d) must be able to reach it", err, account.Self())
	}
	l.spec.Binds = append(l.spec.Binds, sandbox.Bind{Source: f, Path: path, Sockets: disk.Within(path, confinedDir)})
	return nil
}

// addWorkspace shows the subject's workspace or, if it has none, the agent's Folder.
func (l *layout) addWorkspace(named string) error {
	if named == "" && l.Folder != "" {
		named = disk.Resolve(l.Folder)
		if err := l.checkFolder(named); err != nil {
			return err
		}
	}
	if named == "" {
		return nil
	}
	folder, err := files.OpenRoot(named)
	if err != nil {
		return fmt.Errorf("workspace_unavailable: cannot open the workspace %s; the agent's account (uid %d) must be able to reach it", named, account.Self())
	}
	l.root = disk.Resolve(named)
	l.spec.Binds = append(l.spec.Binds, sandbox.Bind{Source: folder, Path: l.root, Writable: true, Pins: pins(l.root, folder)})
	l.spec.Dir, _ = syscall.Getwd()
	if !disk.Within(l.spec.Dir, l.root) {
		l.spec.Dir = l.root
	}
	return nil
}

// checkFolder refuses a folder in which an agent could change what the broker, or this account's next login, trusts.
func (l *layout) checkFolder(folder string) error {
	home, _ := os.UserHomeDir() // Without one there is nothing of it to guard.
	// guard "run: a home is no workspace"
	if folder == "/" || home != "" && disk.Within(disk.Resolve(home), folder) {
		return wire.Errorf(reasons.Invalid, "the agent could change all of %s, your keys and your shell's settings too; run this in a project's folder", folder)
	}
	for _, hidden := range l.spec.Hide {
		if disk.Within(hidden, folder) || disk.Within(folder, hidden) {
			return wire.Errorf(reasons.Invalid, "%s overlaps %s, which the agent must not see; run this in a project's folder", folder, hidden)
		}
	}
	return nil
}

// addBroker shows the agent's socket, and the programs that use it.
func (l *layout) addBroker() error {
	// Mount the socket's folder, because a restart of the broker replaces the socket.
	sockets := filepath.Dir(wire.AgentSocket)
	if err := l.show(filepath.Join(l.Broker, sockets), filepath.Join(confinedDir, sockets)); err != nil {
		return err
	}
	if err := l.show(Sibling("request"), confinedBin+"/countersign-request"); err != nil {
		return err
	}
	if err := l.show(Sibling("mcp"), confinedBin+"/countersign-mcp"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sibling returns the path of another of Countersign's programs, such as "request", which lies beside this one.
func Sibling(name string) string {
	self, _ := os.Executable() // Without it, the path names nothing.
	prefix := strings.TrimSuffix(strings.TrimSuffix(filepath.Base(self), "broker"), "run")
	return filepath.Join(filepath.Dir(self), prefix+name)
}

// addSpace gives the agent temporary space on disk, and what lasts from one start in its workspace to the next.
func (l *layout) addSpace(subject string) (err error) {
	l.store, err = ownStore(l.root)
	if err != nil {
		return err
	}
	go l.store.Tidy()
	l.space, err = l.store.New(&l.spec)
	if err != nil {
		return err
	}
	at := space.Cache
	if l.Home {
		at = space.Home
	}
	if !l.Home && (l.root == "" || disk.Within(at, l.root)) {
		return nil
	}
	lasting, err := l.space.Lasting(at, subject, l.root)
	if err != nil {
		return err
	}
	l.spec.Binds = append(l.spec.Binds, lasting)
	return seed(lasting.Source.Name(), l.Seeds)
}

// ownStore returns where this account keeps its sandboxes' space. An account that has no home outside its workspace uses /var/tmp.
func ownStore(workspace string) (space.Store, error) {
	var errs []error
	for _, dir := range []string{wire.PrivateDir(), "/var/tmp/countersign-" + strconv.Itoa(os.Geteuid())} {
		if dir == "" || disk.Within(disk.Resolve(dir), workspace) {
			continue
		}
		err := os.MkdirAll(dir, 0o700)
		if info, _ := os.Lstat(dir); err == nil && (info == nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()) {
			err = fmt.Errorf("%s belongs to another account", dir)
		}
		if err == nil {
			return space.Store(filepath.Join(dir, "sandboxes")), nil
		}
		errs = append(errs, err)
	}
	return "", fmt.Errorf("there is nowhere to keep the agent's temporary files (%w); set XDG_STATE_HOME", cmp.Or(errors.Join(errs...), fs.ErrNotExist))
}

// seed writes each file that a home lacks. The agent has had the home, so no link is followed out of it.
func seed(home string, seeds map[string]func() string) error {
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, content := range seeds {
		if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			_ = root.MkdirAll(filepath.Dir(name), 0o700)       // If the agent has put something in the way,
			_ = root.WriteFile(name, []byte(content()), 0o600) // it does without.
		}
	}
	return nil
}
