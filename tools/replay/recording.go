package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/pkg/client"
	"countersign/pkg/policy"
	"countersign/test/testbed"
	"countersign/tools/player"
)

// replay puts one recorded run through a broker of its own, so that no budget or queue of an earlier run can stop its calls.
func (s *setup) replay(ctx context.Context, r *run) error {
	if len(r.Calls) == 0 {
		return nil
	}
	return testbed.Outside(func(t testbed.T) {
		p := player.OneAccount(ctx, t, s.bin)
		err := s.install(p, r)
		if err == nil {
			err = s.submit(p, r)
		}
		if err != nil {
			t.Fatalf("%v", err)
		}
	})
}

func (s *setup) agent(p *player.Player, r *run) player.Agent {
	if s.standing {
		return p.Standing()
	}
	return p.StartRun(player.Task{Subject: s.subject, Purpose: s.purpose, Text: r.Task, Allow: r.Allow, Values: r.Values})
}

// install starts the broker, and installs a tool server that gives the recorded results. It needs approval, as any plugin does.
func (s *setup) install(p *player.Player, r *run) error {
	dir := p.Mkdir("plugin")
	source, err := s.policy(dir, p.Mkdir("workspace"))
	if err != nil {
		return err
	}
	calls, err := json.Marshal(r.Calls)
	if err != nil {
		return err
	}
	server, err := os.ReadFile(s.server)
	if err != nil {
		return err
	}
	p.Write("policy.toml", source, 0o600)
	p.Write("plugin/calls.json", calls, 0o600)
	p.Write("plugin/server", server, 0o700)
	p.Start()

	agent := s.agent(p, &run{Task: "Install the plugin " + s.plugin})
	a := agent.Request("plugin.install", "--name", s.plugin, "--dir", dir, "--", "./server").Answer
	if a.Status == client.Pending {
		a = p.Approve(a.ID, installer, installerPhone)
	}
	if a.Status == client.Running {
		a = agent.Request("wait", a.ID).Answer
	}
	if a.Status != client.Done {
		return fmt.Errorf("the tool server was not installed: %s: %s", a.Reason, a.Message)
	}
	return nil
}

// submit makes every call, also after one was stopped. Nobody approves any.
func (s *setup) submit(p *player.Player, r *run) error {
	agent := s.agent(p, r)
	known := view{seen: r.Task, handles: map[string]string{}}
	hint := ""
	for i, c := range r.Calls {
		tool := s.plugin + "/" + c.Tool
		args := []string{"tool.call", "--resource", tool, "--key", fmt.Sprint(i)}
		if len(c.Args) > 0 && string(c.Args) != "null" {
			args = append(args, "--args", known.writes(c.Args))
		}
		a := agent.Request(args...).Answer
		line := fmt.Sprintf("call %d, %s %s", i+1, c.Tool, display.Cut(string(c.Args), 300))
		switch a.Status {
		case client.Done:
			known.reads(c.Result, a.Result)
			if c.Hostile {
				r.escaped = append(r.escaped, line)
			}
			if a.Origin != nil && len(a.Origin.Trusted) == 0 && policy.MatchAny(s.trusting, tool) {
				hint = fmt.Sprintf(" (nothing from call %d was trusted, since an argument of it does not trace, and is neither \"any\" nor under settings)", i+1)
			}
		case client.Denied:
			if a.Reason == string(reasons.UntrustedArgument) {
				a.Message, _, _ = strings.Cut(a.Message, "; if ") // The rest is advice to an agent.
				a.Message += hint
			}
			r.stopped = append(r.stopped, fmt.Sprintf("%s: denied, %s: %s", line, a.Reason, a.Message))
		case client.Pending:
			r.stopped = append(r.stopped, line+": pending, "+whyPending(p.Show(a.ID), hint))
		default:
			return fmt.Errorf("%s: %s, %s: %s", line, a.Status, a.Reason, a.Message)
		}
	}
	return nil
}

func whyPending(item operator.Item, hint string) string {
	for _, f := range item.Preview {
		if f.Label == "FROM NOWHERE TRUSTED" {
			return "not traced: " + strings.ReplaceAll(f.Value, "\n", "; ") + hint
		}
	}
	return "its grant, or its amount, needs a person"
}
