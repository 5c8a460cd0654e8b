package testbed

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Confined is an agent that does nothing but wait in its sandbox, so that this process can be a client in its network.
type Confined struct {
	Transport *http.Transport // through the sandbox's proxy
	Keeper    *exec.Cmd       // what confines it
	PID       string          // the agent's

	network *os.File
	stderr  bytes.Buffer
	wait    func() error
}

// Confine starts such an agent. confine returns the command that runs a program in a sandbox.
func (b *Bed) Confine(confine func(argv ...string) *exec.Cmd) *Confined {
	b.T.Helper()
	c := &Confined{Keeper: confine("--", "sh", "-c", `cat "$SSL_CERT_FILE"; echo "@$HTTPS_PROXY"; exec sleep 600`)}
	c.Keeper.Stderr, c.wait = &c.stderr, sync.OnceValue(c.Keeper.Wait)
	stdout, err := c.Keeper.StdoutPipe()
	b.Must(err)
	b.Must(c.Keeper.Start())
	lines := bufio.NewReader(stdout)
	roots, _ := lines.ReadBytes('@')
	address, err := lines.ReadString('\n')
	if err != nil {
		exit, said := c.Ended()
		b.T.Fatalf("the sandbox ended with %d: %s", exit, said)
	}
	go func() { _ = c.wait() }()
	b.T.Cleanup(func() {
		_ = c.Keeper.Process.Signal(unix.SIGTERM)
		c.Ended()
	})

	b.Eventually("the agent waits", func() bool {
		c.PID = Descendant(fmt.Sprint(c.Keeper.Process.Pid), "sleep")
		return c.PID != ""
	})
	c.network, err = os.Open("/proc/" + c.PID + "/ns/net")
	b.Must(err)
	proxy, err := url.Parse(strings.TrimSpace(address))
	b.Must(err)
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(roots)
	c.Transport = &http.Transport{Proxy: http.ProxyURL(proxy), DialContext: c.Dial, TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableCompression: true, MaxIdleConnsPerHost: 32}
	b.T.Cleanup(c.Transport.CloseIdleConnections)
	return c
}

// Ended waits up to a minute for the keeper to end, and then kills it.
func (c *Confined) Ended() (exit int, stderr string) {
	defer time.AfterFunc(time.Minute, func() { _ = c.Keeper.Process.Kill() }).Stop()
	_ = c.wait()
	return c.Keeper.ProcessState.ExitCode(), c.stderr.String()
}

// Dial connects from inside the sandbox's network.
func (c *Confined) Dial(_ context.Context, network, address string) (conn net.Conn, err error) {
	var dialing sync.WaitGroup
	dialing.Go(func() {
		runtime.LockOSThread() // It is never unlocked, so the thread ends here.
		err = unix.Setns(int(c.network.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			conn, err = net.DialTimeout(network, address, time.Minute)
		}
	})
	dialing.Wait()
	return conn, err
}

// Descendant returns the id of a process below another that has a name, or "".
func Descendant(pid, name string) string {
	if comm, _ := os.ReadFile("/proc/" + pid + "/comm"); string(comm) == name+"\n" {
		return pid
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if found := Descendant(child, name); found != "" {
				return found
			}
		}
	}
	return ""
}
