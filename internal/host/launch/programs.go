package launch

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/host/disk"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
)

const systemPath = "/usr/local/bin:/usr/bin:/bin"

var (
	system = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64"}
	// toolchains are shown wherever the caller's PATH finds them, since they are often installed in a home folder.
	toolchains = []string{"node", "go", "python3"}
)

// addPrograms shows the command, the toolchains and the further mounts. It returns the PATH that finds them inside.
func (l *layout) addPrograms() (searchPath string, err error) {
	var mounts, dirs []string
	for _, mount := range l.Mounts {
		path, err := filepath.Abs(mount)
		if err == nil {
			path, err = disk.Follow(path, l.root)
		}
		if err != nil || disk.Within(path, l.spec.Hide...) || disk.Within(l.root, path) {
			return "", wire.Errorf(reasons.Invalid, "%s cannot be mounted: it must lie apart from the broker's files, and not hold the workspace", mount)
		}
		mounts = append(mounts, path)
	}

	l.spec.Path, err = l.locate(l.Argv[0])
	if err != nil {
		return "", err
	}
	for _, name := range slices.Concat(l.Argv[:1], l.interpreter(), toolchains) {
		program, err := l.locate(name)
		if installed := l.installation(program); err == nil && installed != "" {
			mounts = append(mounts, installed)
		}
		if err == nil && filepath.Base(filepath.Dir(program)) == "bin" && !disk.Within(filepath.Dir(program), filepath.SplitList(systemPath)...) {
			dirs = append(dirs, filepath.Dir(program))
		}
	}

	shown := append([]string{l.root, confinedBin}, system...)
	slices.Sort(mounts) // A folder comes before what it holds.
	for _, mount := range mounts {
		if disk.Within(mount, shown...) {
			continue
		}
		if err := l.show(mount, mount); err != nil {
			return "", err
		}
		shown = append(shown, mount)
	}
	if program := l.spec.Path; !disk.Within(program, shown...) {
		l.spec.Path = filepath.Join(confinedCmd, filepath.Base(program))
		if err := l.show(program, l.spec.Path); err != nil {
			return "", err
		}
	}

	search := []string{confinedBin}
	for _, dir := range slices.Concat(dirs, filepath.SplitList(os.Getenv("PATH")), filepath.SplitList(systemPath)) {
		if disk.Within(dir, shown...) && !slices.Contains(search, dir) {
			search = append(search, dir)
		}
	}
	return strings.Join(search, ":"), nil
}

// locate returns the file that a command's name means. It follows no link in the
// workspace: the agent could plant one there to have any file mounted on its next run.
func (l *layout) locate(name string) (string, error) {
	if name == "countersign-request" || name == "countersign-mcp" {
		return filepath.Join(confinedBin, name), nil
	}
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return "", fmt.Errorf("%w; install it, give its path, or make it executable with chmod +x", err)
	}
	// guard "run: a link in the workspace mounts nothing"
	return disk.Follow(path, l.root)
}

// interpreter returns the program that the command's #! line names, unless the agent could have written that line.
func (l *layout) interpreter() []string {
	if disk.Within(l.spec.Path, l.root) {
		return nil
	}
	f, err := os.Open(l.spec.Path)
	if err != nil {
		return nil
	}
	defer f.Close()
	first, _ := bufio.NewReader(io.LimitReader(f, 256)).ReadString('\n') // A short file has no such line.
	line, isScript := strings.CutPrefix(first, "#!")
	if !isScript {
		return nil
	}
	words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return filepath.Base(word) == "env" || word[0] == '-' })
	return words[:min(len(words), 1)]
}

// installation returns the folder that a program needs around it, or "". That is npm's folder of
// packages, or the prefix of a toolchain, which has bin and lib. It is never one that holds a person's own files.
func (l *layout) installation(program string) string {
	dir := filepath.Dir(filepath.Dir(program))
	_, noLib := os.Stat(filepath.Join(dir, "lib"))
	if above, _, ok := strings.Cut(program, "/node_modules/"); ok {
		dir = above + "/node_modules"
	} else if filepath.Base(filepath.Dir(program)) != "bin" || noLib != nil {
		return ""
	}
	home, _ := os.UserHomeDir() // Without one there is nothing of it to guard.
	// guard "run: a home is never taken for a toolchain"
	if dir == "/" || disk.Within(filepath.Join(disk.Resolve(home), ".local"), dir) || disk.Within(l.root, dir) || disk.Within(dir, l.spec.Hide...) {
		return ""
	}
	return dir
}
