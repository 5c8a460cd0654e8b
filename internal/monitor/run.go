package monitor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"countersign/internal/monitor/ledger"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

const maxTask = 64 << 10

// caller returns who an agent's message is from, or the reason why its sender may not act.
// A purpose comes from the policy or from a run, and never from the message.
func (b *Broker) caller(c *message) (who policy.Caller, reason reasons.Reason, err error) {
	s, token := c.from.Subject, strings.TrimSpace(c.agent.Run)
	switch {
	case s == nil:
		return who, reasons.UnknownAccount, nil
	case s.Purpose != "" && token == "":
		return policy.Caller{Subject: s.Name, Purpose: s.Purpose, Workspace: s.Workspace}, "", nil
	case token == "":
		return policy.Caller{Subject: s.Name}, reasons.NoRun, nil
	}
	who, reason = policy.Caller{Subject: s.Name}, reasons.InvalidRun
	err = b.ledger.Read(func(tx *ledger.ReadTx) error {
		if run := tx.RunOf(token, s.Name); run != nil && s.Purpose == "" {
			who, reason = policy.Caller{Subject: s.Name, Purpose: run.Purpose, Workspace: s.Workspace, Run: run.ID, For: run.For}, ""
		}
		return nil
	})
	return who, reason, err
}

func (b *Broker) startRun(ctx context.Context, c *message) (any, error) {
	if c.operator.Run == nil {
		return nil, wire.Errorf(reasons.Invalid, "the message has no run")
	}
	asked, by := *c.operator.Run, ""
	if l := c.from.Launcher; l != nil {
		by = l.Name
		if !slices.Contains(l.Subjects, asked.Subject) || !slices.Contains(l.Purposes, asked.Purpose) {
			return nil, b.recordRefusal(c, "run.start", wire.Refusef(reasons.NotALauncher, "launcher %s may not start runs for that subject and purpose", l.Name))
		}
	}
	vouchedBy, err := b.vouch(ctx, c, &asked)
	if err != nil {
		return nil, err
	}
	s := c.policy.Subjects[asked.Subject]
	if problem := checkRun(c.policy, s, asked, b.ledger.Now()); problem != "" {
		return nil, wire.Errorf(reasons.Invalid, "%s", problem)
	}
	asked.Allow = policy.KindsOf(asked.Allow)
	run := &ledger.Run{
		Subject: s.Name, Purpose: asked.Purpose, For: asked.For, Launcher: by,
		ActionsLeft: cmp.Or(asked.Actions, s.RunActions), Only: asked.Only, Ceiling: asked.Ceiling, Allow: asked.Allow,
	}
	err = b.write(c.policy, func(tx *ledger.Tx) error {
		if tx.Killed(s.Name) {
			return wire.Refusef(reasons.Killed, "the kill switch is engaged, so no run was started")
		}
		run.Expires = tx.Now.Add(cmp.Or(asked.Lasts, s.RunFor))
		asked.Token = tx.StartRun(run, asked.Task, asked.Values, vouchedBy, c.from.Peer)
		return nil
	})
	asked.ID, asked.Task, asked.Expires, asked.Actions, asked.UID = run.ID, "", run.Expires, run.ActionsLeft, s.UID
	asked.Values = nil
	if w := c.policy.Workspaces[s.Workspace]; w != nil {
		asked.Root = w.Root
	}
	return asked, err
}

func checkRun(p *active, s *policy.Subject, run operator.Run, now time.Time) (problem string) {
	who := run.For
	hasGrant := slices.ContainsFunc(p.Grants, func(g *policy.Grant) bool { return g.Subject == run.Subject && g.Purpose == run.Purpose })
	switch {
	case s == nil:
		return "--subject must name one of the policy's subjects"
	case s.Purpose != "":
		return "subject " + s.Name + " has a standing purpose, so it cannot have runs; remove that from the policy"
	case !hasGrant && (!s.IsObserved(now) || !policy.ValidName(run.Purpose)):
		return "subject " + s.Name + " has no grant for that --purpose"
	case strings.TrimSpace(run.Task) == "" || len(run.Task) > maxTask:
		return "--task needs the task's text, of up to 64 KiB"
	case run.Lasts < 0 || run.Lasts > s.RunFor || run.Actions < 0 || run.Actions > s.RunActions || run.Ceiling.Minor < 0:
		return "a run's own limits can only be below the subject's run_for and run_actions"
	case slices.ContainsFunc(run.Only, namesNoAction):
		return "each name in --only must match an action, such as record.read or fs.*"
	case run.CheckGiven() != "":
		return run.CheckGiven()
	case who == policy.Principal{}:
		return ""
	case !policy.ValidName(who.Provider) || who.Channel != "" && !policy.ValidName(who.Channel) || who.ID == "" || len(who.ID) > 255 ||
		strings.ContainsFunc(who.ID, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }):
		return "whom a run is for takes a provider and a stable id, in ASCII with no spaces: a display name is not one, since its owner chooses it"
	}
	return ""
}

func namesNoAction(p policy.Pattern) bool {
	return !slices.ContainsFunc(action.All(), func(spec action.Spec) bool { return p.Match(spec.Name) })
}

func (b *Broker) endRun(_ context.Context, c *message) (reply any, err error) {
	id, _, _ := strings.Cut(strings.TrimSpace(c.operator.ID), ".") // A token will do.
	err = b.write(c.policy, func(tx *ledger.Tx) error {
		run := ledger.Runs.Get(tx, id)
		l := c.from.Launcher
		if run == nil || (l == nil || run.Launcher != l.Name) && !c.from.Has(admin) {
			return wire.Errorf(reasons.NotFound, "you have no run %.20q; it may have ended already", id)
		}
		run.Expires = tx.Now
		if c.operator.Finished {
			ledger.Runs.Put(tx, id, run)
		} else {
			tx.EndRun(run, c.from.Stamp(audit.Record{Reason: "revoked"}))
		}
		reply = operator.Run{ID: run.ID, Subject: run.Subject, Purpose: run.Purpose, Expires: run.Expires}
		return nil
	})
	return reply, err
}

// runSpent returns why a run can make no more requests, or "".
func runSpent(tx *ledger.ReadTx, id string) (reason reasons.Reason) {
	switch run := ledger.Runs.Get(tx, id); {
	case run == nil || !tx.Now.Before(run.Expires):
		return reasons.InvalidRun
	// guard "runs: actions run out"
	case run.ActionsLeft <= 0:
		return reasons.RunExhausted
	}
	return ""
}

// spendAction counts a new request against its run, and says why not if it cannot.
func spendAction(tx *ledger.Tx, id string) (reason reasons.Reason) {
	if reason := runSpent(tx.ReadTx, id); reason != "" {
		return reason
	}
	run := ledger.Runs.Get(tx, id)
	run.ActionsLeft--
	ledger.Runs.Put(tx, id, run)
	return ""
}
