// Package launch runs an agent's command under its subject's account, and in the sandbox.
package launch

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"countersign/internal/host/account"
)

// Environment returns the account's HOME and USER, this process's PATH, TERM and LANG, and each NAME
// or NAME=VALUE in pass. Nothing else is inherited, since root's environment may hold the providers' keys.
func Environment(uid uint32, pass []string) (env []string) {
	if u, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		env = append(env, "HOME="+u.HomeDir, "USER="+u.Username)
	}
	return append(env, Passed(append([]string{"PATH", "TERM", "LANG"}, pass...)...)...)
}

// Passed returns NAME=VALUE for each that is given so, and for each NAME that this process's environment has.
func Passed(names ...string) (env []string) {
	env = []string{}
	for _, name := range names {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		} else if strings.Contains(name, "=") {
			env = append(env, name)
		}
	}
	return env
}

// relayed are the signals that are passed on to the command, which has no terminal to get them from.
var relayed = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGWINCH}

// AsAccount runs a command under an account, and returns its exit code as a shell would report it.
func AsAccount(uid uint32, argv, env []string) (code int, err error) {
	child := exec.Command(argv[0], argv[1:]...)
	child.Env = env
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	// In a session of its own it cannot push keystrokes into root's terminal.
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if account.Self() != uid {
		groups := account.Groups(uid)
		child.SysProcAttr.Credential = &syscall.Credential{Uid: uid, Gid: groups[0], Groups: groups}
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, relayed...)
	if err := child.Start(); err != nil {
		return 0, fmt.Errorf("%w; the subject's account (uid %d) must be able to run it", err, uid)
	}
	go func() {
		for s := range signals {
			_ = syscall.Kill(-child.Process.Pid, s.(syscall.Signal)) // It may have exited.
		}
	}()
	_ = child.Wait() // ProcessState says how it ended.
	if status, ok := child.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return child.ProcessState.ExitCode(), nil
}
