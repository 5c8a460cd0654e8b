package mcpserver

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/pkg/action"
	"countersign/pkg/client"
)

// scheme, a plugin's name and a slash stand before a resource's own URI if the caller has resources of several plugins.
const scheme = "plugin:"

func (l listing) prefixOf(plugin string) string {
	if len(l.Resources) == 1 {
		return ""
	}
	return scheme + plugin + "/"
}

// read asks for resource.read, and decodes its data. Whatever else becomes of the request is an error.
func (s *server) read(ctx context.Context, resource string, into any) error {
	a, err := submit(ctx, s.client, action.Call{Action: action.ReadResource, Args: action.Args{"resource": {resource}}}, "", nil, false)
	if err != nil {
		return err
	}
	var result struct{ Data json.RawMessage }
	_ = json.Unmarshal(a.Result, &result) // It may have none.
	if a.Status != client.Done || result.Data == nil {
		message := fmt.Sprintf("request %s is %s (%s): %s", a.ID, a.Status, a.Reason, reword(a.Message))
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: message}
	}
	return json.Unmarshal(result.Data, into)
}

// listResources leaves out a plugin that does not answer, so that the others can still be used. Its request says why.
func (s *server) listResources(ctx context.Context) (resources []*mcp.Resource, templates []*mcp.ResourceTemplate, err error) {
	resources, templates = []*mcp.Resource{}, []*mcp.ResourceTemplate{}
	l, err := s.refresh(ctx)
	for _, plugin := range l.Lists {
		var listed struct {
			Resources []mcp.Resource
			Templates []mcp.ResourceTemplate
		}
		if err := s.read(ctx, plugin, &listed); err != nil {
			continue
		}
		for _, r := range listed.Resources {
			r.URI = l.prefixOf(plugin) + r.URI
			resources = append(resources, &r)
		}
		for _, t := range listed.Templates {
			t.URITemplate = l.prefixOf(plugin) + t.URITemplate
			templates = append(templates, &t)
		}
	}
	return resources, templates, err
}

func (s *server) readResource(ctx context.Context, uri string) (mcp.Result, error) {
	l, err := s.refresh(ctx)
	if err != nil {
		return nil, err
	}
	resource, named := strings.CutPrefix(uri, scheme)
	if !named && len(l.Resources) == 1 {
		resource = l.Resources[0] + "/" + uri
	} else if !named || !strings.Contains(resource, "/") {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "say which plugin's resource that is, as " + scheme + "NAME/URI"}
	}
	var read struct{ Contents []*mcp.ResourceContents }
	if err := s.read(ctx, resource, &read); err != nil {
		return nil, err
	}
	result := complete[mcp.ReadResourceResult]()
	result.Contents, result.CacheScope = read.Contents, "private"
	return result, nil
}
