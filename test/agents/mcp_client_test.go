//go:build linux

package agents

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"countersign/test/testbed"
)

// withServers isolates a test, in which a recent Node is the system's. The body is given a folder that holds the real MCP servers.
func withServers(t *testing.T, body func(b *testbed.Bed, servers string)) {
	t.Parallel()
	needRecentNode(t)
	needPackages(t, "../mcp-client")
	if os.Getenv("COUNTERSIGN_MCP_SERVERS") == "" {
		t.Skip("set COUNTERSIGN_MCP_SERVERS to a folder in which npm has installed the servers, as .ci/run does")
	}
	testbed.Isolated(t, func() {
		b := workspaceBed(t, "")
		installed(b, "client", "../mcp-client")
		servers := installed(b, "servers", os.Getenv("COUNTERSIGN_MCP_SERVERS"))
		b.Must(unix.Mount(filepath.Dir(toolchain(t, b, "node")), "/usr/local", "", unix.MS_BIND, ""))
		body(b, servers)
	})
}

func needPackages(t *testing.T, dir string) {
	if _, err := os.Stat(dir + "/node_modules"); err != nil {
		t.Skipf("run npm ci in %s", dir)
	}
}

// sdk is the official TypeScript client, under Agent's account.
type sdk struct {
	t        *testing.T
	in       io.Writer
	out      *json.Decoder
	version  string
	progress []string
	changed  bool
}

// connect starts the client in a test that is withServers. The server is a URL, or "" for countersign-mcp.
func connect(t *testing.T, b *testbed.Bed, mode, server string, env ...string) *sdk {
	if server == "" {
		server = testbed.Bin + "/mcp"
	}
	cmd := b.Command(testbed.Agent, "/usr/local/bin/node", "/mnt/installed/client/drive.js", mode, server)
	cmd.Env, cmd.Stderr = append(append(cmd.Env, env...), "OPENSSL_CONF=/dev/null"), os.Stderr
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	b.Must(cmd.Start())
	t.Cleanup(func() { _, _ = in.Close(), cmd.Process.Kill() })
	c := &sdk{t: t, in: in, out: json.NewDecoder(out)}
	c.version = c.result().text
	return c
}

// answer is a result as JSON, or the client's error.
type answer struct {
	t    *testing.T
	text string
}

// next reads one event, and returns it if it is an answer.
func (c *sdk) next() (a *answer) {
	c.t.Helper()
	var event struct {
		Result          json.RawMessage
		Error, Progress string
		Changed         bool
	}
	if err := c.out.Decode(&event); err != nil {
		c.t.Fatal("the client has ended: ", err)
	}
	switch {
	case event.Changed:
		c.changed = true
	case event.Progress != "":
		c.progress = append(c.progress, event.Progress)
	case event.Error != "":
		return &answer{c.t, "error: " + event.Error}
	default:
		return &answer{c.t, string(event.Result)}
	}
	return nil
}

func (c *sdk) result() answer {
	c.t.Helper()
	for {
		if a := c.next(); a != nil {
			return *a
		}
	}
}

func (c *sdk) send(method string, params any, progress bool) {
	c.progress = nil
	_, _ = fmt.Fprintln(c.in, encode(object{"method": method, "params": params, "progress": progress}))
}

func (c *sdk) do(method string, params any) answer {
	c.t.Helper()
	c.send(method, params, false)
	return c.result()
}

func use(tool, args string) object { return object{"name": tool, "arguments": json.RawMessage(args)} }

func (c *sdk) call(tool, args string) answer {
	c.t.Helper()
	return c.do("callTool", use(tool, args))
}

// awaitChange waits for the notice that the tools have changed.
func (c *sdk) awaitChange() {
	for !c.changed {
		c.next()
	}
	c.changed = false
}

// has checks for each text. One that starts with ! must be absent.
func (a answer) has(texts ...string) answer {
	a.t.Helper()
	for _, text := range texts {
		if text, absent := strings.CutPrefix(text, "!"); strings.Contains(a.text, text) == absent {
			a.t.Fatalf("%q: want absent = %v, in %.2500s", text, absent, a.text)
		}
	}
	return a
}

func (a answer) worked(texts ...string) answer {
	a.t.Helper()
	return a.has(append(texts, `!"isError":true`, "!error: ")...)
}

func (a answer) failed(texts ...string) answer {
	a.t.Helper()
	return a.has(append(texts, `"isError":true`)...)
}

func (a answer) find(pattern string) string {
	a.t.Helper()
	m := regexp.MustCompile(pattern).FindStringSubmatch(a.text)
	if m == nil {
		a.t.Fatalf("no %s in %.2500s", pattern, a.text)
	}
	return m[len(m)-1]
}

func (a answer) requestID() string { return a.find(`\\"id\\":\\"(\w+)`) }
