package supervisor

import "syscall"

// ownProgram is still this version after an upgrade has replaced the file.
func ownProgram() (string, error) { return "/proc/self/exe", nil }

// attributes keep Ctrl-C at the broker's terminal from reaching a worker, and end the worker with the broker.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
