package mcpserver

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"countersign/pkg/action"
	"countersign/pkg/client"
)

const (
	// separator stands between a plugin's name and its tool's.
	separator = "__"
	// Model APIs take a name of up to maxName letters, digits, dashes and underscores.
	maxName = 64

	// keyMeta names a call's idempotency key in its _meta, and idMeta the request's id in a result's.
	keyMeta, idMeta = "countersign/key", "countersign/request"

	lookEvery = 2 * time.Second
	// After a refusal it looks less often, since each is logged.
	lookAfterRefusal = time.Minute
)

var notInAName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// nameOf returns PLUGIN__TOOL. One that would be no valid name, or could be another tool's too, is changed and ends in a hash.
func nameOf(resource string) string {
	plugin, tool, _ := strings.Cut(resource, "/")
	name := plugin + separator + tool
	if strings.Index(name, separator) == len(plugin) && len(name) <= maxName && !notInAName.MatchString(name) {
		return name
	}
	sum := sha256.Sum256([]byte(resource))
	name = notInAName.ReplaceAllString(plugin[:min(len(plugin), 20)]+separator+tool, "_")
	return name[:min(len(name), maxName-9)] + "_" + hex.EncodeToString(sum[:4])
}

// listing is the caller's tools.
type listing struct {
	client.Tools
	byName map[string]client.Tool
}

// refresh returns the caller's tools as they are now.
func (s *server) refresh(ctx context.Context) (listing, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	known := s.known()
	now, err := s.client.Tools(ctx, known.Revision)
	if err != nil || now.Revision == known.Revision {
		return known, err
	}
	l := listing{now, map[string]client.Tool{}}
	for _, t := range now.Tools {
		l.byName[nameOf(t.Name)] = t
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listing = l
	return l, nil
}

func (s *server) known() listing {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listing
}

func (s *server) startWatching(ctx context.Context) {
	s.watching.Do(func() {
		if s.known().Revision == "" {
			_, _ = s.refresh(ctx) // If that fails, the first listing is a change.
		}
		go s.watch(s.known().Revision)
	})
}

// watch tells the client whenever its tools are no longer those of a revision.
func (s *server) watch(told string) {
	for pause := lookEvery; ; {
		select {
		case <-s.life.Done():
			return
		case <-time.After(pause):
		}
		now, err := s.refresh(s.life)
		pause = lookEvery
		if problem, ok := errors.AsType[*client.Error](err); ok && problem.Status == string(client.Denied) {
			pause = lookAfterRefusal
		}
		if now.Revision != told {
			told = now.Revision
			same := s.own[cancelTool]
			s.AddTool(same.definition(), same.handle) // The SDK has no other way to send the notice.
		}
	}
}

func (l listing) definitions() (all []*mcp.Tool) {
	for _, name := range slices.Sorted(maps.Keys(l.byName)) {
		t := l.byName[name]
		definition := &mcp.Tool{
			Name: name, Title: t.Title, Description: t.Description, InputSchema: ofAnObject(t.InputSchema), Annotations: &mcp.ToolAnnotations{ReadOnlyHint: t.ReadOnly},
		}
		if isOfAnObject(t.OutputSchema) {
			definition.OutputSchema = t.OutputSchema
		}
		all = append(all, definition)
	}
	return all
}

func isOfAnObject(schema json.RawMessage) bool {
	var top struct{ Type string }
	return json.Unmarshal(schema, &top) == nil && top.Type == "object"
}

// ofAnObject has a schema say that it is an object's. A client refuses a whole list in which one does not.
func ofAnObject(schema json.RawMessage) any {
	if isOfAnObject(schema) {
		return schema
	}
	var keys map[string]json.RawMessage
	_ = json.Unmarshal(schema, &keys) // It may have none.
	mended := map[string]json.RawMessage{}
	maps.Copy(mended, keys)
	mended["type"] = json.RawMessage(`"object"`)
	return mended
}

// callPlugin calls PLUGIN__TOOL.
func (s *server) callPlugin(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	name := request.Params.Name
	t, listed := s.known().byName[name]
	if !listed {
		now, _ := s.refresh(ctx) // If that fails, so does the call.
		t, listed = now.byName[name]
	}
	if !listed {
		t.Name = strings.Replace(name, separator, "/", 1)
	}
	call := action.Call{Action: action.CallTool, Args: action.Args{"resource": {t.Name}}}
	if args := string(request.Params.Arguments); args != "" && args != "null" {
		call.Args["args"] = action.Values{args}
	}
	key, _ := request.Params.GetMeta()[keyMeta].(string)

	a, err := submit(ctx, s.client, call, key, progressOf(ctx, request), true)
	if of := resultOf(a); err == nil && a.Status == client.Done && of.Data != nil {
		return of.asSent(a), nil
	}
	result, err := report(a, err)
	if err != nil {
		return nil, err
	}
	result.IsError = result.IsError || a.Status == client.Done // Its result is withheld.
	if t.OutputSchema != nil {                                 // A client takes nothing else for a success than what fits that.
		result.StructuredContent, result.IsError = nil, true
	}
	return result, nil
}
