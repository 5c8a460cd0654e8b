//go:build !linux

package supervisor

import (
	"os"
	"syscall"
)

func ownProgram() (string, error) { return os.Executable() }

// attributes keep Ctrl-C at the broker's terminal from reaching a worker. It ends by itself when its line closes.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
