//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

func TestWaitTellsAnExitFromASignal(t *testing.T) {
	for script, want := range map[string]Exit{
		"true": {}, "exit 1": {Code: 1}, "exit 137": {Code: 137}, "kill -9 $$": {Code: 137, Signal: unix.SIGKILL},
	} {
		if _, got := run(t, shell(script)); got != want {
			t.Errorf("%s: %+v", script, got)
		}
	}
}

func TestAFailedSetupRunsNothingAndSaysWhy(t *testing.T) {
	need(t)
	for cause, spoil := range map[string]func(*Spec){
		"no such file": func(s *Spec) { s.Path = "/absent" },
		"chdir":        func(s *Spec) { s.Dir = "/absent" },
		"NUL":          func(s *Spec) { s.Env = []string{"A=\x00"} },
		"absolute":     func(s *Spec) { s.Path = "sh" },
		"overlap":      func(s *Spec) { s.Files = []File{{seal(t, ""), "/work/script"}} },
		"hidden":       func(s *Spec) { s.Hide = []string{s.Binds[0].Source.Name()} },
	} {
		s := shell("touch /work/ran")
		dir := workspace(t, &s)
		spoil(&s)
		_, err := Start(t.Context(), s)
		if !errors.Is(err, ErrSetup) || !strings.Contains(err.Error(), cause) || len(must(os.ReadDir(dir))) != 0 {
			t.Errorf("%s: %v", cause, err)
		}
	}
}

func TestAWeakerHostRefuses(t *testing.T) {
	weak := Report{Level: Namespaces}
	check(weak.admit(Spec{}))
	for i, err := range []error{Report{}.admit(Spec{}), weak.admit(Spec{Min: Full}), weak.admit(Spec{Limits: Limits{Processes: 1}})} {
		if !errors.Is(err, ErrUnavailable) {
			t.Error(i, err)
		}
	}
}

const detach = "(setsid sh -c 'trap \"\" TERM HUP; echo up; exec sleep 100' &); "

func TestWaitReturnsOnlyWhenTheWholeTreeIsDead(t *testing.T) {
	need(t)
	for _, stop := range []bool{true, false} {
		out, held, err := os.Pipe()
		check(err)
		in, release, err := os.Pipe()
		check(err)
		ctx, cancel := context.WithCancel(t.Context())
		s := shell(detach + "read line")
		s.Stdin, s.Stdout = in, held
		p := must(Start(ctx, s))
		check(errors.Join(held.Close(), in.Close()))
		must(bufio.NewReader(out).ReadString('\n'))
		if stop {
			cancel()
		} else {
			must(release.WriteString("\n"))
		}
		exit := p.Wait()
		fds := []unix.PollFd{{Fd: int32(out.Fd())}}
		if must(unix.Poll(fds, 0)); fds[0].Revents&unix.POLLHUP == 0 || exit.Stopped != stop {
			t.Errorf("stop %v: %+v, and the pipe's state is %#x", stop, exit, fds[0].Revents)
		}
		cancel()
		check(errors.Join(out.Close(), release.Close()))
	}
}

func TestAStreamThatTheProgramClosesEndsWhileItRuns(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	p, out := begin(ctx, t, shell("echo up; exec sleep 100 >&- 2>&-"))
	text := string(must(io.ReadAll(out)))
	if cancel(); text != "up\n" || !p.Wait().Stopped {
		t.Errorf("%q, %+v", text, p.Wait())
	}
}

func TestTheTreeDiesWithItsCaller(t *testing.T) {
	need(t)
	cmd := exec.Command("/proc/self/exe", "caller", detach+"sleep 100")
	out := must(cmd.StdoutPipe()).(*os.File)
	check(cmd.Start())
	must(bufio.NewReader(out).ReadString('\n'))
	check(errors.Join(cmd.Process.Kill(), out.SetDeadline(time.Now().Add(time.Minute))))
	if _, err := io.ReadAll(out); err != nil {
		t.Error("something still holds the pipe: ", err)
	}
	_ = cmd.Wait()
}

func TestEachLimitHoldsJustPastItsValue(t *testing.T) {
	need(t, python)
	s := program(python, "-c", `import os
n = 1
try:
  while n < 20:
    if os.fork() == 0: os._exit(0)
    n += 1
except OSError: pass
print(n)
try:
  for mb in 16, 128: bytearray(mb << 20); print(mb)
except MemoryError: pass`)
	expect(t, s, "20\n16\n128")
	s.Limits = Limits{Processes: 5, Memory: 64 << 20}
	expect(t, s, "5\n16")

	s = shell("exec 2>/dev/null; head -c 9000 /dev/zero >big")
	dir := workspace(t, &s)
	s.Limits = Limits{FileSize: 8192}
	if run(t, s); must(os.Stat(dir+"/big")).Size() != 8192 {
		t.Error("the file is not cut at its limit")
	}
	expect(t, shell("exec 2>/dev/null; for f in a b c; do head -c 30M /dev/zero >/tmp/$f && echo $f; done"), "a\nb")

	s = program(python, "-c", "import time\nwhile time.process_time() < 3: pass")
	s.Limits.CPU = time.Second
	if _, exit := run(t, s); exit.Signal != unix.SIGKILL || exit.Stopped {
		t.Errorf("%+v", exit)
	}
}

func TestCommonRuntimesWorkUnderLimits(t *testing.T) {
	for path, args := range map[string][]string{
		"/usr/bin/node": {"-e", `require("os").userInfo(); require("fs").promises.writeFile("/tmp/a", "ok").then(() => console.log(require("child_process").execSync("cat /tmp/a") + ""))`},
		python:          {"-c", `import asyncio, multiprocessing as m; m.Lock(); asyncio.run(asyncio.sleep(0)); print("ok")`},
	} {
		t.Run(path, func(t *testing.T) {
			need(t, path)
			s := program(append([]string{path}, args...)...)
			s.Limits = Limits{Memory: 256 << 20, Processes: 32, CPU: time.Minute}
			expect(t, s, "ok")
		})
	}
}

func TestATerminalCanBeWrittenButDoesNotControlTheProgram(t *testing.T) {
	need(t)
	master, slave, err := pty.Open()
	check(err)
	defer master.Close()
	s := shell("(: >/dev/tty) 2>/dev/null || echo none >/dev/stdout; echo end")
	s.Stdin, s.Stdout, s.Stderr = slave, slave, slave
	p := must(Start(t.Context(), s))
	defer slave.Close()
	if line, _ := bufio.NewReader(master).ReadString('\n'); line != "none\r\n" || p.Wait().Code != 0 {
		t.Fatal(line)
	}
}
