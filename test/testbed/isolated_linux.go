package testbed

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// isolatedTest names, in the environment, the test that a process was started to run.
const isolatedTest = "COUNTERSIGN_ISOLATED_TEST"

// Isolated runs the body of a top-level test in a process that has a network, mounts and processes of its own. That network is
// only loopback, so a third party's program can reach nothing but the test's servers, and nothing outlives the test. It needs root.
func Isolated(t *testing.T, body func()) {
	t.Helper()
	if IsIsolated(t.Name()) {
		if err := EnterIsolation(); err != nil {
			t.Fatal(err)
		}
		body()
		return
	}
	if os.Geteuid() != 0 {
		t.Skip("a private network needs root")
	}
	cmd := Again(t.Name(), "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout=15m")
	out, err := cmd.CombinedOutput()
	// Marked, so that nothing counts its lines as tests of their own.
	text := "| " + strings.ReplaceAll(string(out), "\n", "\n| ")
	switch {
	case err == nil && strings.Contains(text, "--- SKIP"):
		t.Skip(text)
	case err != nil || !strings.Contains(text, "--- PASS"):
		t.Fatalf("%v:\n%s", err, text)
	}
}

// Again returns a command that runs this program again, for a named job, in namespaces of its own.
func Again(job string, args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), isolatedTest+"="+job, "COUNTERSIGN_BIN="+Bin)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID}
	return cmd
}

// IsIsolated reports whether Again started this process for that job. If so, it must call EnterIsolation first.
func IsIsolated(job string) bool { return os.Getenv(isolatedTest) == job }

// EnterIsolation makes the mounts private, and brings loopback up.
func EnterIsolation() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	loopback, _ := unix.NewIfreq("lo") // The name is short enough.
	loopback.SetUint16(unix.IFF_UP)
	return setInterface(unix.SIOCSIFFLAGS, loopback)
}

func setInterface(request uint, to *unix.Ifreq) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	return unix.IoctlIfreq(socket, request, to)
}

// NameLoopback has host names lead to 127.0.0.1, in a test that is Isolated.
func (in *Installation) NameLoopback(names ...string) { in.NameAddress("127.0.0.1", names...) }

// NameAddress gives the loopback interface an IPv4 address, and has host names lead to it, in a test that is Isolated.
func (in *Installation) NameAddress(address string, names ...string) {
	in.T.Helper()
	if os.Getenv(isolatedTest) == "" {
		in.T.Fatalf("only an isolated test may change /etc/hosts")
	}
	if ip := netip.MustParseAddr(address); !ip.IsLoopback() {
		alias, _ := unix.NewIfreq("lo:1") // The name is short enough.
		in.Must(alias.SetInet4Addr(ip.AsSlice()))
		in.Must(setInterface(unix.SIOCSIFADDR, alias))
	}
	hosts := in.WriteFile("hosts", "127.0.0.1 localhost\n"+address+" "+strings.Join(names, " ")+"\n", 0o644)
	in.Must(unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, ""))
}
