package testbed

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Bed is an Installation whose programs run under separate accounts.
type Bed struct {
	Installation

	// BrokerProgram, if set, is what Start runs in place of the built broker.
	BrokerProgram string

	broker *exec.Cmd
	exited chan struct{}
}

// Start returns a Bed whose broker is running.
func Start(t T, policy string) *Bed {
	t.Helper()
	b := New(t, policy)
	b.Start()
	return b
}

// New returns a Bed whose broker has not started. It skips the test unless it runs as root.
func New(t T, policy string) *Bed {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skipf("separate accounts need root")
	}
	b := &Bed{Installation: Install(t, policy)}
	for _, name := range []string{"state", "run", "etc/twilio-token", "etc/stripe-key", "etc/smtp-password"} {
		b.Must(os.Chown(filepath.Join(b.Dir, name), int(Broker), int(Broker)))
	}
	t.Cleanup(b.close)
	return b
}

// close kills the broker, and shows the end of its log if the test has failed.
func (b *Bed) close() {
	b.Stop(syscall.SIGKILL)
	if b.T.Failed() {
		log := b.BrokerLog()
		b.T.Logf("the log of the broker in %s ends:\n%s", b.Dir, log[max(0, len(log)-4000):])
	}
}

// Mkdir makes an account's folder below Dir, and returns its path.
func (b *Bed) Mkdir(name string, owner Account, mode os.FileMode) string {
	b.T.Helper()
	path := filepath.Join(b.Dir, name)
	b.Must(os.MkdirAll(path, 0o755))
	b.own(path, owner, mode)
	return path
}

// Write writes an account's file below Dir, and returns its path.
func (b *Bed) Write(name, content string, owner Account, mode os.FileMode) string {
	b.T.Helper()
	path := b.WriteFile(name, content, mode)
	b.own(path, owner, mode)
	return path
}

func (b *Bed) own(path string, owner Account, mode os.FileMode) {
	b.T.Helper()
	b.Must(os.Chown(path, int(owner), int(owner)))
	b.Must(os.Chmod(path, mode))
}

// Start starts the broker under its account, and waits until it answers.
func (b *Bed) Start() {
	b.T.Helper()
	log, err := os.OpenFile(filepath.Join(b.Dir, "broker.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	b.Must(err)
	defer log.Close()
	ready := strings.Count(b.BrokerLog(), `"msg":"ready"`)
	b.StartWith(log, func() bool { return strings.Count(b.BrokerLog(), `"msg":"ready"`) > ready })
}

// StartWith is Start for a broker whose stderr goes elsewhere. It waits until ready returns true.
func (b *Bed) StartWith(stderr *os.File, ready func() bool) {
	b.T.Helper()
	cmd, exited := b.Command(Broker, "broker", "serve"), make(chan struct{})
	cmd.Path = cmp.Or(b.BrokerProgram, cmd.Path)
	cmd.Stderr = stderr
	b.Must(cmd.Start())
	b.broker, b.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Stop reads the exit code.
		close(exited)
	}()
	b.Eventually("the broker starts", func() bool {
		select {
		case <-exited:
			b.T.Fatalf("the broker exited:\n%s", b.BrokerLog())
		default:
		}
		return ready()
	})
}

// PID returns the running broker's process id.
func (b *Bed) PID() int { return b.broker.Process.Pid }

// Stop signals the broker, if it is running, and returns its exit code.
func (b *Bed) Stop(signal syscall.Signal) int {
	cmd := b.broker
	if cmd == nil {
		return 0
	}
	_ = cmd.Process.Signal(signal) // It may have exited.
	<-b.exited
	b.broker = nil
	return cmd.ProcessState.ExitCode()
}

// BrokerLog returns what the broker has written to stderr.
func (b *Bed) BrokerLog() string {
	data, _ := os.ReadFile(filepath.Join(b.Dir, "broker.log"))
	return string(data)
}
