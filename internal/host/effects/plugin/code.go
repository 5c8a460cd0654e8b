package plugin

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"countersign/internal/host/disk"
	"countersign/internal/worker/sandbox"
)

const (
	maxFiles = 50_000
	maxBytes = 512 << 20
	// searchPath is the PATH, for finding an interpreter and inside the sandbox.
	searchPath = "/usr/local/bin:/usr/bin:/bin"
)

// interpreter returns the real path of a command's program, or "" if that is in the plugin's folder.
func interpreter(program string) (string, error) {
	candidates := []string{program}
	if !strings.Contains(program, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(searchPath) {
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

// hashCode identifies a plugin's code, and copies its folder unless into is "".
// The caller closes the frozen interpreter, if there is one.
func hashCode(ctx context.Context, s Setup, into string) (code Code, frozen *sandbox.Frozen, err error) {
	code, err = hashTree(ctx, s.Dir, into)
	if err == nil {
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
	frozen, err = sandbox.Freeze(io.LimitReader(disk.Cancelable(ctx, f), maxBytes))
	if err != nil {
		return code, nil, err
	}
	code.Binary = hex.EncodeToString(frozen.SHA256[:])
	return code, frozen, nil
}
