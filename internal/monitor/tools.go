package monitor

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"countersign/internal/monitor/ledger"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// Catalog returns the plugins that are enabled, and their tools as they were pinned. Both are in order.
type Catalog func(*ledger.ReadTx) (plugins []string, tools []client.Tool)

// tools lists the tools that the caller has a grant for. All that is said about their use comes from the policy.
func (b *Broker) tools(_ context.Context, c *message) (any, error) {
	var reply client.Tools
	err := c.slots.read(b.ledger, func(tx *ledger.ReadTx) error {
		live := c.liveGrants(tx)
		plugins, tools := b.catalog(tx)
		for _, t := range withServices(c.policy, tools) {
			// guard "tools: only those that are granted are listed"
			if grants := covering(live, action.CallTool, t.Name); len(grants) > 0 {
				reply.Tools = append(reply.Tools, asGranted(t, grants))
			}
		}
		for _, name := range plugins {
			if slices.ContainsFunc(live, func(g *policy.Grant) bool { return g.Action == action.ReadResource && reaches(g, name) }) {
				reply.Resources = append(reply.Resources, name)
			}
			if len(covering(live, action.ReadResource, name)) > 0 {
				reply.Lists = append(reply.Lists, name)
			}
		}
		reply.Revision = b.ledger.Digest("tools", reply, c.describe(live))[:16]
		return nil
	})
	if err != nil || reply.Revision == c.agent.ID {
		return client.Tools{Revision: reply.Revision}, err
	}
	return reply, c.slots.takeLargeReply()
}

// withServices adds the tools of the policy's services, each of which hides a plugin of its name.
func withServices(pol *active, tools []client.Tool) []client.Tool {
	tools = slices.DeleteFunc(tools, func(t client.Tool) bool {
		plugin, _, _ := strings.Cut(t.Name, "/")
		return pol.Service(plugin) != nil
	})
	for _, service := range pol.ServiceNames() {
		all := pol.Service(service).Tools
		for _, name := range slices.Sorted(maps.Keys(all)) {
			schema, _ := json.Marshal(all[name].Schema()) // It is plain data.
			tools = append(tools, client.Tool{Name: service + "/" + name, Description: all[name].Description, InputSchema: schema, ReadOnly: all[name].Reads()})
		}
	}
	return tools
}

func covering(grants []*policy.Grant, name, resource string) (found []*policy.Grant) {
	for _, g := range grants {
		if g.Action == name && policy.MatchAny(g.Resources, resource) && !policy.MatchAny(g.Except, resource) {
			found = append(found, g)
		}
	}
	return found
}

// reaches reports whether the first part of one of a grant's patterns matches a plugin's name.
func reaches(g *policy.Grant, plugin string) bool {
	return slices.ContainsFunc(g.Resources, func(p policy.Pattern) bool {
		first, _, _ := strings.Cut(string(p), "/")
		return policy.Pattern(first).Match(plugin)
	})
}

func asGranted(t client.Tool, grants []*policy.Grant) client.Tool {
	if last := len(grants) - 1; last > 0 && grants[last].ID == "" {
		grants = grants[:last] // It only stands in.
	}
	t.ReadOnly = t.ReadOnly || !slices.ContainsFunc(grants, func(g *policy.Grant) bool { return !g.Options.Flags["read_only"] })
	t.Approval = string(grants[0].Approval)
	for _, g := range grants {
		if string(g.Approval) != t.Approval {
			t.Approval = string(policy.Sometimes)
		}
		if len(g.Tool.Sensitive) > 0 { // A handle need not fit the schema of what it stands for.
			t.OutputSchema = nil
		}
	}
	return t
}
