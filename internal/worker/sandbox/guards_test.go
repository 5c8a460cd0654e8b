//go:build linux && (amd64 || arm64)

package sandbox

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestOnlyAWritableBindChangesTheDisk(t *testing.T) {
	readOnly, outside := t.TempDir(), t.TempDir()
	check(os.WriteFile(readOnly+"/in", []byte("input"), 0o600))
	s := shell("exec 2>&-; cp /ro/in out; for d in /ro / /etc /dev " + outside + "; do touch $d/new && echo $d; done")
	s.Binds = []Bind{bind(t, readOnly, "/ro", false)}
	dir := workspace(t, &s)
	expect(t, s, "")
	if string(must(os.ReadFile(dir+"/out"))) != "input" || len(must(os.ReadDir(readOnly))) != 1 || len(must(os.ReadDir(outside))) != 0 {
		t.Error("the disk is not as allowed")
	}
}

func TestABindFollowsItsDescriptorNotItsName(t *testing.T) {
	s := shell("touch made")
	dir := workspace(t, &s)
	check(os.Rename(dir, dir+"-moved"))
	check(os.Mkdir(dir, 0o700))
	expect(t, s, "")
	if len(must(os.ReadDir(dir))) != 0 || len(must(os.ReadDir(dir+"-moved"))) != 1 {
		t.Error("the write went to the folder that was swapped in")
	}
}

func TestHiddenPathsStayOutOfSight(t *testing.T) {
	s := shell("cat open key state/ledger 2>/dev/null; ls /usr/share | grep -q . && echo system")
	dir := workspace(t, &s)
	check(os.Mkdir(dir+"/state", 0o700))
	for _, name := range []string{"open", "key", "state/ledger"} {
		check(os.WriteFile(filepath.Join(dir, name), []byte(name+" "), 0o600))
	}
	expect(t, s, "open key state/ledger system")
	s.Hide = []string{dir + "/key", dir + "/state", dir + "/state/ledger", dir + "/absent", "/usr/share"}
	expect(t, s, "open")
}

func TestNothingOfTheCallerIsInherited(t *testing.T) {
	t.Setenv("CALLERS", "value")
	leaked := must(unix.Open("/", unix.O_RDONLY, 0))
	defer func() { _ = unix.Close(leaked) }()
	expect(t, program("/usr/bin/env"), "PATH=/usr/bin:/bin")
	expect(t, shell(`set -- /proc/[0-9]*; echo $#; ls /proc/$$/fd; grep CapEff /proc/self/status; ls /etc/shadow /home /run /var /proc/1/fd/ 2>/dev/null; whoami`),
		"2\n0\n1\n2\nCapEff:\t0000000000000000\nsandbox")
}

func TestTheEnvironmentReachesTheProgramAlone(t *testing.T) {
	value := fmt.Sprint("secret-", time.Now().UnixNano())
	s := shell(`echo "$KEY"; exec sleep 60`)
	s.Env = append(s.Env, "KEY="+value)
	p, out := begin(t.Context(), t, s)
	if line := must(out.ReadString('\n')); line != value+"\n" {
		t.Errorf("the program saw %q", line)
	}
	for _, path := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		argv, _ := os.ReadFile(path)
		var env []byte
		if strings.HasPrefix(string(argv), Probe().Bubblewrap) {
			env, _ = os.ReadFile(filepath.Dir(path) + "/environ")
		}
		if strings.Contains(string(argv)+string(env), value) {
			t.Errorf("the value shows in %q", argv)
		}
	}
	check(p.Signal(unix.SIGTERM))
	if exit := p.Wait(); exit.Signal != unix.SIGTERM || exit.Stopped {
		t.Errorf("%+v", exit)
	}
}

func TestWhatWasHashedIsWhatRuns(t *testing.T) {
	const text = "#!/bin/sh\necho sealed; { echo >>$0 || rm -f $0; } 2>/dev/null; test -s $0 && wc -l <$0\n"
	content := seal(t, text)
	if _, err := content.file.WriteAt([]byte("x"), 0); err == nil || content.SHA256 != sha256.Sum256([]byte(text)) {
		t.Error("the content can change, or has another hash")
	}
	for _, path := range []string{"/sealed/0/run.sh", "/usr/bin/yes"} {
		s := program(path)
		s.Files, s.Limits.CPU = []File{{content, path}}, time.Second
		expect(t, s, "sealed\n2")
	}
}

func TestOnlyAnAskedForSocketCanBeReached(t *testing.T) {
	need(t, python)
	dir := must(os.MkdirTemp("", "s"))
	defer func() { _ = os.RemoveAll(dir) }()
	tcp, local := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("unix", dir+"/s"))
	abstract := must(net.Listen("unix", "@"+dir))
	defer func() { _, _, _ = tcp.Close(), local.Close(), abstract.Close() }()
	arrived := func() (got [3]bool) {
		for i, l := range []net.Listener{tcp, abstract, local} {
			check(l.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(200 * time.Millisecond)))
			if c, err := l.Accept(); err == nil {
				got[i] = c.Close() == nil
			}
		}
		return got
	}
	s := program(python, "-c", fmt.Sprintf(`from socket import *
for f, a in (AF_INET, ("127.0.0.1", %d)), (AF_UNIX, "\0%s"), (AF_UNIX, "%[2]s/s"):
  try: socket(f).connect(a)
  except OSError: pass`, tcp.Addr().(*net.TCPAddr).Port, dir))
	check(exec.Command(python, s.Argv[1:]...).Run())
	if got := arrived(); got != [3]bool{true, true, true} {
		t.Fatal("outside the sandbox: ", got)
	}
	s.Binds = []Bind{bind(t, dir, dir, false)}
	for _, s.Binds[0].Sockets = range []bool{false, true} {
		expect(t, s, "")
		if got := arrived(); got != [3]bool{false, false, s.Binds[0].Sockets} {
			t.Errorf("with Sockets %v: %v", s.Binds[0].Sockets, got)
		}
	}
}

func TestTheFilterRefusesDangerousCallsOnly(t *testing.T) {
	need(t, python)
	// The arguments are invalid, so the kernel itself would answer with another error.
	datagramPair := unix.EPERM
	if Probe().OwnSockets { // Then Landlock keeps it from others' sockets.
		datagramPair = unix.EFAULT
	}
	script, want := "import ctypes\nc = ctypes.CDLL(None, use_errno=True)\n", ""
	for _, c := range []struct {
		call, a, b int
		want       unix.Errno
	}{
		{unix.SYS_PTRACE, -1, -1, unix.EPERM}, {unix.SYS_MOUNT, 1, 1, unix.EPERM}, {unix.SYS_BPF, -1, 0, unix.EPERM},
		{unix.SYS_KEYCTL, -1, 0, unix.EPERM}, {unix.SYS_USERFAULTFD, -1, 0, unix.EPERM}, {unix.SYS_IO_URING_SETUP, 0, 0, unix.ENOSYS},
		{unix.SYS_CLONE3, 0, 0, unix.ENOSYS}, {unix.SYS_UNSHARE, unix.CLONE_NEWUSER | 1, 0, unix.EPERM}, {unix.SYS_UNSHARE, 1, 0, unix.EINVAL},
		{unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS, 0, unix.EPERM}, {unix.SYS_CLONE, unix.CLONE_THREAD, 0, unix.EINVAL},
		{unix.SYS_IOCTL, -1, unix.TIOCSTI, unix.EPERM}, {unix.SYS_IOCTL, -1, 1<<32 | unix.TIOCSTI, unix.EPERM}, {unix.SYS_IOCTL, -1, unix.TCGETS, unix.EBADF},
		{unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_DGRAM, datagramPair}, {unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_STREAM, unix.EFAULT},
		{unix.SYS_SOCKET, unix.AF_VSOCK, -1, unix.EAFNOSUPPORT}, {unix.SYS_SOCKET, unix.AF_INET, -1, unix.EINVAL},
	} {
		script += fmt.Sprintf("c.syscall(*map(ctypes.c_long, (%d, %d, %d, 0, 0, 0))); print(%[1]d, ctypes.get_errno())\n", c.call, c.a, c.b)
		want += fmt.Sprintln(c.call, int(c.want))
	}
	expect(t, program(python, "-c", script), strings.TrimSpace(want))
	if _, exit := run(t, program(python, "-c", "import ctypes; ctypes.CDLL(None).syscall(1<<30 | 39)")); exit.Signal != unix.SIGSYS {
		t.Errorf("a call of the x32 ABI: %+v", exit)
	}
}

func TestNoSetuidFileIsLeftOnTheDisk(t *testing.T) {
	need(t, python)
	s := shell(`touch plain a b; chmod 755 plain; chmod 4755 a; chmod 2755 b; python3 -c 'import os; os.open("c", os.O_CREAT, 0o4755)'`)
	dir := workspace(t, &s)
	run(t, s)
	for _, e := range must(os.ReadDir(dir)) {
		if mode := must(e.Info()).Mode(); mode&(os.ModeSetuid|os.ModeSetgid) != 0 {
			t.Error(e.Name(), mode)
		}
	}
	if mode := must(os.Stat(dir + "/plain")).Mode(); mode != 0o755 {
		t.Error("plain", mode)
	}
}

func TestLandlockRefusesAFileReachedRoundTheMounts(t *testing.T) {
	if Probe().Landlock == 0 {
		t.Skip("no Landlock on this host")
	}
	path := t.TempDir() + "/input"
	check(os.WriteFile(path, []byte("kept"), 0o600))
	s := shell("cat; { echo changed >/proc/self/fd/0; } 2>/dev/null")
	s.Stdin = must(os.Open(path))
	defer s.Stdin.Close()
	expect(t, s, "kept")
	if got := string(must(os.ReadFile(path))); got != "kept" {
		t.Error(got)
	}
}

func TestTheTrialNoticesAMissingGuard(t *testing.T) {
	need(t)
	held := strings.Join(must(trial(Report{Bubblewrap: Probe().Bubblewrap})), " ")
	if strings.Contains(held, "landlock") || strings.Contains(held, "seccomp") || !strings.Contains(held, "namespaces") {
		t.Error(held)
	}
}

func TestDatagramsReachNoSocketOutside(t *testing.T) {
	need(t, python)
	dir := must(os.MkdirTemp("", "s"))
	defer func() { _ = os.RemoveAll(dir) }()
	outside := must(net.ListenPacket("unixgram", dir+"/s"))
	defer outside.Close()
	s := program(python, "-c", `import socket, sys
try: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(sys.argv[1].encode(), sys.argv[2])
except OSError: pass`, "inside", dir+"/s")
	s.Binds = []Bind{bind(t, dir, dir, true)}
	expect(t, s, "")
	check(exec.Command(python, "-c", s.Argv[2], "outside", dir+"/s").Run())
	first := make([]byte, 16)
	if n, _, err := outside.ReadFrom(first); string(first[:n]) != "outside" {
		t.Errorf("it got %q, %v", first[:n], err)
	}
}
