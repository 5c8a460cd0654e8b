// Package confine takes from a worker's process all that its job does not need.
//
// A worker runs under the broker's account, so the kernel's usual checks would let it read the
// signing key, the ledger, the vault and the monitor's memory. Landlock closes those, and a seccomp
// filter closes what Landlock does not cover, such as the operator's socket and chmod.
package confine

import "os"

// Access is what a worker may do with a file, or below a folder.
type Access int

// The kinds of access.
const (
	ReadFile  Access = iota
	WriteFile        // and read it
	UseFolder        // read, write, make and delete files and folders
)

// Place is an open file or folder that a worker may use. The rule follows the file, and not its name.
type Place struct {
	File   *os.File
	Access Access
}

// Support says which of the two mechanisms this host has.
type Support struct {
	Landlock bool
	Seccomp  bool
}

// Full reports whether workers are confined here.
func (s Support) Full() bool { return s.Landlock && s.Seccomp }
