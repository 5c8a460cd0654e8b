package gate

import (
	"slices"
	"strings"

	"countersign/internal/worker/effect"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Job returns a job for a call of the gate's caller, with its excerpt of the policy.
func (g *Gate) Job(call action.Call) effect.Job {
	return effect.Job{Call: call, Caller: g.Caller, Gate: g, Grants: g, Excerpt: g.excerpt(call)}
}

// Admitted returns a job that the gate has let through, with what could not be looked up before that.
func (g *Gate) Admitted(job effect.Job) effect.Job {
	spec, _ := action.Lookup(g.Action)
	if spec.Sandboxed && g.Hidden != nil {
		job.Hidden = g.Hidden()
	}
	return job
}

func (g *Gate) excerpt(call action.Call) (x effect.Excerpt) {
	p := g.Policy
	if s := p.Subjects[g.Caller.Subject]; s != nil {
		x.UID, x.Confined = s.UID, s.Confined
	}
	if w := p.Workspaces[g.Caller.Workspace]; w != nil {
		x.Root = w.Root
	}
	spec, _ := action.Lookup(call.Action)
	if spec.Sandboxed {
		x.Roots = map[string]bool{}
		for _, w := range p.Workspaces {
			x.Roots[w.Root] = true
		}
	}
	// A table or a plugin is the first part of a resource.
	owner, _, _ := strings.Cut(call.Assumed().Resource, "/")
	x.Table = p.Records[owner]
	if spec.Tool {
		x.Service = p.Service(owner)
	}
	x.Secrets = map[string]*policy.Secret{}
	for name, s := range p.Secrets {
		if slices.Contains(call.Args["secret"], name) || slices.Contains(s.Plugins, owner) || x.Service != nil && x.Service.Secret == name {
			x.Secrets[name] = s
		}
	}
	if spec.URL {
		x.Credentials = map[string][]string{}
		for _, s := range p.Secrets {
			for _, origin := range s.Origins {
				x.Credentials[origin] = append(x.Credentials[origin], s.Header)
			}
		}
	}
	if spec.Egress {
		for _, e := range p.Egress {
			x.Egress = append(x.Egress, e.To...)
		}
		for _, a := range p.Approvers {
			if a.Phone != "" {
				x.Phones = append(x.Phones, a.Phone)
			}
			if email := a.Notify()[policy.ViaEmail]; email != "" {
				x.Emails = append(x.Emails, email)
			}
		}
	}
	return x
}
