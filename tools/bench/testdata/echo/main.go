// Echo is an MCP server whose tool returns its text. With the argument "many" it offers as much as a large server does.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type input struct {
	Text string `json:"text"`
}

func echo(_ context.Context, _ *mcp.CallToolRequest, in input) (*mcp.CallToolResult, any, error) {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: in.Text}}}, nil, nil
}

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "echo", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "echo"}, echo)
	if slices.Contains(os.Args[1:], "many") {
		for i := 1; i < 50; i++ {
			mcp.AddTool(server, &mcp.Tool{Name: fmt.Sprint("echo", i), Description: strings.Repeat("It returns its text. ", 40)}, echo)
		}
	}
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
