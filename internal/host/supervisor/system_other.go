//go:build !linux

package supervisor

import (
	"os"
	"syscall"
)

func ownProgram() (string, error) { return os.Executable() }

// attributes keep a key at the broker's terminal from hitting a worker. It ends by itself when its line closes.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
