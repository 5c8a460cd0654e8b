package main

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

func imports(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(out))
}

func TestImportsAreRequestsAndTheSDKs(t *testing.T) {
	const sdk = "github.com/modelcontextprotocol/go-sdk/mcp"
	own := []string{"countersign/internal/mcpserver", "countersign/pkg/client/remote"}
	allowed := append(imports(t, "-deps", "../request", sdk), "countersign/cmd/mcp", own[0], own[1])
	for _, path := range imports(t, "-deps") {
		if !slices.Contains(allowed, path) {
			t.Errorf("mcp links %s", path)
		}
	}
	// The SDK links HTTP and processes for its other transports. Only the transport to a gateway has a use for them.
	allowed = append(imports(t, "-deps", "../request"), sdk, path.Dir(sdk)+"/jsonrpc", own[0], own[1])
	for _, path := range imports(t, "-f", `{{join .Imports " "}}`, ".", own[0]) {
		if !slices.Contains(allowed, path) {
			t.Errorf("mcp imports %s", path)
		}
	}
}
