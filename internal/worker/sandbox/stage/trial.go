//go:build linux && (amd64 || arm64)

package stage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// What the trial expects to find.
const (
	Canary         = "/canary" // a file that no Landlock rule names
	TrialCPU       = 20
	TrialMemory    = 512 << 20
	TrialFileSize  = 4096
	TrialProcesses = 16
)

// Namespaces identifies the namespaces that this process is in.
func Namespaces() (names []string) {
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
		name, _ := os.Readlink("/proc/self/ns/" + kind)
		names = append(names, name)
	}
	return names
}

// trial tries to exceed each restriction, and prints the names of those that were enforced.
// Its argument is the result of Namespaces outside the sandbox.
func trial(outside []string) {
	enforced := func(name string, ok bool) {
		if ok {
			_, _ = os.Stdout.WriteString(name + "\n")
		}
	}
	inside := Namespaces()
	apart := len(outside) == len(inside)
	for i, name := range inside {
		apart = apart && name != "" && name != outside[i]
	}
	enforced("namespaces", apart)
	_, err := os.ReadFile(Canary)
	enforced("landlock", errors.Is(err, unix.EACCES))
	if errors.Is(err, unix.ENOENT) {
		return // This is no sandbox of ours, so touch nothing.
	}
	const file = "/tmp/trial"
	err = os.WriteFile(file, make([]byte, TrialFileSize+1), 0o600)
	enforced("filesize", errors.Is(err, unix.EFBIG))
	ordinaryErr := unix.Chmod(file, 0o600)
	setuidErr := unix.Chmod(file, 0o4600)
	enforced("seccomp", ordinaryErr == nil && errors.Is(setuidErr, unix.EPERM))
	var cpu unix.Rlimit
	err = unix.Getrlimit(unix.RLIMIT_CPU, &cpu)
	enforced("cpu", err == nil && cpu.Max <= TrialCPU)
	_, err = unix.Mmap(-1, 0, TrialMemory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	enforced("memory", errors.Is(err, unix.ENOMEM))
	n := forkUntilRefused()
	enforced("processes", n > 0 && n < TrialProcesses)
}

// forkUntilRefused returns how many children this process can have at once, up to just over the limit.
func forkUntilRefused() (n int) {
	// Each child exits at once, and counts against the limit until it is reaped.
	c := &child{errors: [2]int{noFD, noFD}}
	for n <= TrialProcesses {
		if errno := c.fork(); errno != 0 {
			break
		}
		n++
	}
	// unix.Wait4 would let the runtime start a thread, and at the limit that is fatal.
	const anyChild = ^uintptr(0)
	for range n {
		_, _, _ = unix.RawSyscall6(unix.SYS_WAIT4, anyChild, 0, 0, 0, 0, 0)
	}
	return n
}
