package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/internal/request/reasons"
	"countersign/test/testbed"
)

// measureMCP times one tool call to the same server: directly, behind npm's mcp-proxy, and as a plugin of one file, of 20,000, and of 50 tools.
func measureMCP(t testbed.T, runs int) []figure {
	b := unlimitedBed(t, grant("tool.call", `resource = "*/echo"`)+`[[grant]]
id = "install"
subject = "support"
purpose = "remediation"
action = "plugin.install"
resource = "*"
dirs = "/**"
approvers = ["oncall"]
`)
	b.Start()
	server := buildHelper(b, "echo")
	install(b, "small", server, 1)
	install(b, "large", server, 20_000)
	install(b, "many", server, 1, "many")

	const address = "127.0.0.1:8080" // This network is private.
	b.Background(b.Command(testbed.Agent, installed(b, "node"), installed(b, "mcp-proxy"), "--host", "127.0.0.1", "--port", "8080", "--", server))
	b.Eventually("mcp-proxy listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	ours := connect(b, &mcp.CommandTransport{Command: b.Command(testbed.Agent, "mcp")})
	ms := inTurn(runs*2,
		connect(b, &mcp.CommandTransport{Command: b.Command(testbed.Agent, server)})("echo"),
		connect(b, &mcp.StreamableClientTransport{Endpoint: "http://" + address + "/mcp"})("echo"),
		ours("small__echo"), ours("large__echo"), ours("many__echo"),
	)
	wantLogged(b, reasons.Allowed, 3*(warmUps+runs*2))
	theirs := ms[1] - ms[0]
	return []figure{
		{Name: "a tool call, direct", Value: ms[0], Unit: "ms"},
		{Name: "what mcp-proxy adds", Value: theirs, Unit: "ms"},
		{Name: "what countersign-mcp adds", Value: ms[2] - ms[0], Unit: "ms"},
		{Name: "ours / mcp-proxy's", Value: (ms[2] - ms[0]) / theirs, Unit: "times", Target: 1},
		{Name: "the same, with 20,000 files", Value: (ms[3] - ms[0]) / theirs, Unit: "times", Target: 1},
		{Name: "the same, with 50 tools", Value: (ms[4] - ms[0]) / theirs, Unit: "times", Target: 1},
	}
}

// install pins a server as a plugin whose folder has so many files.
func install(b *testbed.Bed, name, server string, files int, args ...string) {
	dir := b.Mkdir(name, testbed.Admin, 0o755)
	b.Must(os.Link(server, filepath.Join(dir, "echo")))
	for i := 1; i < files; i++ {
		b.Write(fmt.Sprintf("%s/%d/%d.js", name, i/20, i), "export {}\n", testbed.Admin, 0o644)
	}
	id := b.Request(append([]string{"plugin.install", "--name", name, "--dir", dir, "--", "./echo"}, args...)...).Want(5).ID
	b.Approve(id)
	b.Request("wait", id).Want(0)
}

// connect opens a session, and returns what makes a job of calling one of its tools.
func connect(b *testbed.Bed, transport mcp.Transport) func(tool string) func() {
	ctx := context.Background()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).Connect(ctx, transport, nil)
	b.Must(err)
	b.T.Cleanup(func() { _ = session.Close() })
	return func(tool string) func() {
		return func() {
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: map[string]string{"text": "hello"}})
			b.Must(err)
			if text, ok := result.Content[0].(*mcp.TextContent); !ok || text.Text != "hello" {
				b.T.Fatalf("%s answered %v", tool, result.Content[0])
			}
		}
	}
}
