//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// TestMain leaves root, which some guards do not bind, for a uid with no passwd entry.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "caller" {
		s := shell(os.Args[2])
		s.Stdout = os.Stdout
		p, err := Start(context.Background(), s)
		if err != nil {
			panic(err)
		}
		os.Exit(p.Wait().Code)
	}
	if os.Getuid() != 0 {
		os.Exit(m.Run())
	}
	cmd := exec.Command("/proc/self/exe")
	for _, arg := range os.Args[1:] {
		if !strings.HasPrefix(arg, "-test.testlogfile") { // in a folder of root's
			cmd.Args = append(cmd.Args, arg)
		}
	}
	cmd.Stdout, cmd.Stderr, cmd.Dir, cmd.Env = os.Stdout, os.Stderr, "/", []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 61900, Gid: 61900}}
	if err := cmd.Run(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func need(t testing.TB, programs ...string) {
	t.Helper()
	// A sandbox that fails where bubblewrap itself works is a failure, not a skip.
	if r := Probe(); r.Level == None && exec.Command("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true").Run() != nil {
		t.Skip("no sandbox on this host: ", r.Problems)
	}
	for _, path := range programs {
		if _, err := os.Stat(path); err != nil {
			t.Skip(err)
		}
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

const python = "/usr/bin/python3"

func program(argv ...string) Spec {
	return Spec{Path: argv[0], Argv: argv, Env: []string{"PATH=/usr/bin:/bin"}}
}

func shell(script string) Spec { return program("/bin/sh", "-c", script) }

func bind(t testing.TB, host, inside string, writable bool) Bind {
	f := must(os.OpenFile(host, unix.O_PATH, 0))
	t.Cleanup(func() { _ = f.Close() })
	return Bind{Source: f, Path: inside, Writable: writable}
}

func workspace(t testing.TB, s *Spec) string {
	dir := t.TempDir()
	s.Binds, s.Dir = append(s.Binds, bind(t, dir, "/work", true)), "/work"
	return dir
}

func seal(t testing.TB, text string) *Frozen {
	s := must(Freeze(strings.NewReader(text)))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// begin starts s, with both its outputs in the returned reader.
func begin(ctx context.Context, t testing.TB, s Spec) (*Process, *bufio.Reader) {
	t.Helper()
	need(t)
	r, w, err := os.Pipe()
	check(err)
	t.Cleanup(func() { _ = r.Close() })
	s.Stdout, s.Stderr = w, w
	p, err := Start(ctx, s)
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return p, bufio.NewReader(r)
}

func run(t testing.TB, s Spec) (string, Exit) {
	t.Helper()
	p, out := begin(t.Context(), t, s)
	return strings.TrimSpace(string(must(io.ReadAll(out)))), p.Wait()
}

func expect(t testing.TB, s Spec, want string) {
	t.Helper()
	if got, exit := run(t, s); got != want {
		t.Errorf("%q\nprinted %q (%+v)\n   want %q", s.Argv, got, exit, want)
	}
}

func BenchmarkTrueAgainstBubblewrapAlone(b *testing.B) {
	need(b)
	s := program("/usr/bin/true")
	s.Limits = Limits{Memory: 1 << 30, Processes: 64}
	workspace(b, &s)
	bare := must(BareArgv(s))
	var ours, theirs float64
	for b.Loop() {
		t0 := b.Elapsed()
		must(Start(b.Context(), s)).Wait()
		t1 := b.Elapsed()
		check(exec.Command(bare[0], bare[1:]...).Run())
		ours, theirs = ours+(t1-t0).Seconds(), theirs+(b.Elapsed()-t1).Seconds()
	}
	b.ReportMetric(1000*ours/float64(b.N), "ms")
	b.ReportMetric(1000*theirs/float64(b.N), "bare-ms")
	b.ReportMetric(ours/theirs, "ratio")
}
