//go:build linux && (amd64 || arm64)

package stage

import (
	"errors"
	"os"
	"syscall"
)

// What the trial expects to find.
const (
	Canary         = "/canary" // a file that no Landlock rule names
	TrialCPU       = 20
	TrialMemory    = 512 << 20
	TrialFileSize  = 4096
	TrialProcesses = 16
)

// Namespaces names those that this process is in.
func Namespaces() (names []string) {
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
		name, _ := os.Readlink("/proc/self/ns/" + kind)
		names = append(names, name)
	}
	return names
}

// trial steps just over each guard, and prints the names of those that held.
func trial(outside []string) {
	held := func(name string, ok bool) {
		if ok {
			_, _ = os.Stdout.WriteString(name + "\n")
		}
	}
	inside := Namespaces()
	apart := len(outside) == len(inside)
	for i, name := range inside {
		apart = apart && name != "" && name != outside[i]
	}
	held("namespaces", apart)
	_, err := os.ReadFile(Canary)
	if held("landlock", errors.Is(err, syscall.EACCES)); errors.Is(err, syscall.ENOENT) {
		return // This is no sandbox of ours, so touch nothing.
	}
	const file = "/tmp/trial"
	held("filesize", errors.Is(os.WriteFile(file, make([]byte, TrialFileSize+1), 0o600), syscall.EFBIG))
	held("seccomp", syscall.Chmod(file, 0o600) == nil && syscall.Chmod(file, 0o4600) == syscall.EPERM)
	var cpu syscall.Rlimit
	held("cpu", syscall.Getrlimit(syscall.RLIMIT_CPU, &cpu) == nil && cpu.Max <= TrialCPU)
	_, err = syscall.Mmap(-1, 0, TrialMemory, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_NORESERVE)
	held("memory", errors.Is(err, syscall.ENOMEM))

	// Each child exits at once, and counts until it is reaped.
	c, n := &child{errors: [2]int{-1, -1}}, 0
	for n <= TrialProcesses && c.fork() == 0 {
		n++
	}
	for range n { // At the limit, the runtime would die of the next thread that it starts.
		_, _, _ = syscall.RawSyscall6(syscall.SYS_WAIT4, ^uintptr(0), 0, 0, 0, 0, 0)
	}
	held("processes", n > 0 && n < TrialProcesses)
}
