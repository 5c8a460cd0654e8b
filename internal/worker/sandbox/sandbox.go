// Package sandbox runs a program that is not trusted with its caller's account.
//
// Bubblewrap makes the namespaces and mounts and loads the seccomp filter. The
// calling binary then runs again as process 1 inside (package stage), where it
// applies Landlock and the limits and starts the program. Importing this
// package is all that a binary needs for that.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

// Every error of Start wraps one of these, and means that the program did not run.
var (
	ErrUnavailable = errors.New("this host lacks the required sandbox")
	ErrSetup       = errors.New("the sandbox could not be set up, and nothing ran")
)

// Level is the strength of a sandbox. Levels are ordered.
type Level int

// The levels, weakest first.
const (
	None       Level = iota // nothing is ever started
	Namespaces              // bubblewrap, and whichever of Landlock and seccomp works
	Full                    // bubblewrap, Landlock and seccomp
)

var levelNames = []string{"none", "namespaces", "full"}

func (l Level) String() string { return levelNames[l] }

// MarshalText gives the level's name.
func (l Level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reverses MarshalText.
func (l *Level) UnmarshalText(name []byte) error {
	i := slices.Index(levelNames, string(name))
	if i < 0 {
		return fmt.Errorf("no sandbox level is called %q", name)
	}
	*l = Level(i)
	return nil
}

// ParseLevel reads a level that can be required.
func ParseLevel(name string) (Level, error) {
	if l := Level(slices.Index(levelNames, name)); l > None {
		return l, nil
	}
	return None, fmt.Errorf("no sandbox level is called %q; use namespaces or full", name)
}

// Spec describes a program and all that it may see beyond the system folders.
// Its files stay the caller's, who may close them once Start returns.
type Spec struct {
	Path string   // the executable's absolute path inside; PATH is not searched
	Argv []string // with the program's name first; visible to other accounts, as any argv is
	Env  []string // NAME=value: the whole environment, seen by the program alone
	Dir  string   // inside; "/" if empty

	Binds []Bind
	Files []File
	Texts map[string]string // the content of further files below /etc, by path
	Links map[string]string // where each of these paths leads

	// Temp is an empty folder to show as /tmp. Without one, that is a little memory.
	Temp *os.File
	// Copies is a private folder for the Files that cover others, which must last as long as the sandbox. Without
	// one, they have no name outside it, and a program that asks the kernel for its own path is told that it is deleted.
	Copies string
	// Hide lists host paths that stay out of sight even below a system folder or
	// a bind. Prefer folders: a file that the host replaces loses its cover.
	// No link in them is followed, so take them from RealPaths.
	Hide []string

	Stdin, Stdout, Stderr *os.File // nil is /dev/null
	// Terminal gives the program a terminal of its own in place of each stream that is one: see Process.Terminal.
	Terminal bool
	// Forward lists ports that are listened on inside: see Process.Forwarded.
	Forward []int
	// Port, unless it is zero, is listened on inside: see Process.Socket.
	Port uint16

	Limits Limits
	Min    Level // Namespaces is required in any case
}

// Bind shows an open folder, file or socket (O_PATH will do) at Path inside.
// One bind may not lie in another, where a symlink could redirect it.
type Bind struct {
	Source   *os.File
	Path     string
	Writable bool
	// Sockets lets the program connect to those that lie here. Where Landlock cannot tell them apart, it can then connect to those in any bind.
	Sockets bool
	// Pins are mounted over parts of it, in order. They cannot be renamed or removed, nor changed unless they are writable.
	Pins []Bind
}

// File puts a read-only, executable copy of Content at Path inside. Path may be
// new, such as /sealed/0/build.sh, or cover a file of a system folder or a read-only bind. It may
// not lie in a writable one: replacing the host's file would take the cover off.
type File struct {
	Content *Frozen
	Path    string
}

// Limits bound a program. Zero sets no limit.
type Limits struct {
	CPU       time.Duration // for each process, rounded up to seconds
	Memory    int64         // bytes of private writable memory, for each process
	FileSize  int64         // bytes, for each file written
	Processes int           // processes and threads, for the whole tree

	// TotalMemory is bytes, for the whole tree. It holds only where Report.TotalMemory says so.
	TotalMemory int64
}

// Exit is how the program ended.
type Exit struct {
	Code    int            // its own, or 128 plus Signal
	Signal  syscall.Signal // zero if it exited by itself
	Stopped bool           // the sandbox was ended under it, as when the context ends
}

// Report says what this host enforced on a trial program under this account.
type Report struct {
	Level       Level    `json:"level"`
	UID         int      `json:"uid"`
	Bubblewrap  string   `json:"bubblewrap"` // its path
	Namespaces  bool     `json:"namespaces"`
	Landlock    int      `json:"landlock_abi"` // zero if not enforced
	Seccomp     bool     `json:"seccomp"`
	CPU         bool     `json:"cpu_limit"` // read back, since using it up would take a second
	Memory      bool     `json:"memory_limit"`
	FileSize    bool     `json:"file_size_limit"`
	Processes   bool     `json:"process_limit"`
	TotalMemory bool     `json:"total_memory_limit"` // a cgroup is delegated to this account
	OwnSockets  bool     `json:"own_sockets"`        // a program can use Unix sockets to talk to itself
	Problems    []string `json:"problems"`           // each with its remedy
}

// Usable reports whether the broker would start programs here: they need a sandbox, and every limit.
func (r Report) Usable() bool {
	return r.Level > None && r.CPU && r.Memory && r.FileSize && r.Processes
}
