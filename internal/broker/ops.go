package broker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"countersign/internal/account"
	"countersign/internal/ledger"
	"countersign/internal/operator"
	"countersign/internal/plain"
	"countersign/internal/wire"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// role is what the policy makes of an account. An account may have several.
type role int

const (
	subject  role = 1 << iota
	approver      // tied to at least one approver
	launcher      // may start and end runs
	admin         // root or the broker's own, which can open the ledger anyway
	anyone
)

type operation struct {
	roles role
	do    func(*Broker, context.Context, *call) (any, error)
}

// operations lists what each socket allows, and to whom. Anything else is refused.
var operations = map[string]map[string]operation{
	wire.AgentSocket: {
		"submit": {anyone, (*Broker).submit}, // An unknown account's request is denied, with a record.
		"status": {subject, (*Broker).status},
		"wait":   {subject, (*Broker).status},
		"cancel": {subject, (*Broker).cancel},
		"list":   {subject, (*Broker).list},
		"grants": {subject, (*Broker).grants},

		"receipt": {subject, (*Broker).receipt},
	},
	wire.OperatorSocket: {
		"queue":     {approver | admin, (*Broker).queue},
		"show":      {approver | admin, (*Broker).show},
		"approve":   {approver, (*Broker).approve},
		"send":      {approver, (*Broker).send},
		"deny":      {approver, (*Broker).deny},
		"revoke":    {approver | admin, (*Broker).revoke},
		"settle":    {approver | admin, (*Broker).settleByHand},
		"kill":      {approver | admin, (*Broker).kill},
		"run.start": {launcher | admin, (*Broker).startRun},
		"run.end":   {launcher | admin, (*Broker).endRun},
		"health":    {approver | admin, (*Broker).health},
	},
}

// call is one message, and who the kernel says sent it.
type call struct {
	uid      uint32
	policy   *active
	who      policy.Caller // on the agent's socket
	agent    client.Message
	operator operator.Message
	limited  bool // the account is over its rate
}

func (p *active) roles(uid uint32) role {
	roles := anyone
	if p.SubjectOf(uid) != nil {
		roles |= subject
	}
	if len(p.approversAt(uid)) > 0 {
		roles |= approver
	}
	if p.LauncherOf(uid) != nil {
		roles |= launcher
	}
	if uid == 0 || uid == account.Self() {
		roles |= admin
	}
	return roles
}

// decode reads one line from a socket into c, and finds its operation.
func (c *call) decode(socket string, line []byte) (name string, op operation, err error) {
	message := any(&c.agent)
	if socket == wire.OperatorSocket {
		message = &c.operator
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(message); err == nil && len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0 {
		err = errors.New("text follows the object")
	}
	if err != nil {
		return "", op, wire.Errorf(wire.Invalid, "the message is not one that this socket takes: %s", plain.Cut(err.Error(), 200))
	}
	name = c.agent.Op + c.operator.Op
	op, known := operations[socket][name]
	if !known {
		return "", op, wire.Errorf(wire.Invalid, "this socket has no operation %.20q", name)
	}
	return name, op, nil
}

// handle answers one line from a socket.
func (b *Broker) handle(ctx context.Context, socket string, uid uint32, line []byte) (reply any, err error) {
	c := &call{uid: uid}
	name, op, err := c.decode(socket, line)
	if err != nil {
		return nil, err
	}
	if name == "submit" {
		var earlier *client.Answer
		if c.limited, earlier = b.rates.spend(b.active.Load(), socket, uid); earlier != nil {
			return earlier, nil
		}
		defer func() { b.rates.refused(b.active.Load(), uid, reply) }()
	} else if err := b.Refresh(); err != nil && name != "health" && name != "kill" {
		return nil, errNoPolicy
	}
	err = b.withPolicy(func(p *active) (err error) {
		if c.policy = p; p.roles(uid)&op.roles == 0 {
			return b.refuse(c, socket, name)
		}
		if op.roles == subject {
			var reason string
			if c.who, reason, err = b.caller(c); reason != "" && err == nil {
				err = b.recordRefusal(c, name, wire.Refusef(reason, "%s", advice[reason]))
			}
			if err != nil {
				return err
			}
		}
		reply, err = op.do(b, ctx, c)
		return err
	})
	return reply, err
}

// refuse turns away an account that lacks the role, with a record unless it is over its rate.
func (b *Broker) refuse(c *call, socket, op string) error {
	refusal := wire.Refusef(unknownAccount, "%s", advice[unknownAccount])
	if strings.HasPrefix(op, "run.") {
		refusal = wire.Refusef("not_a_launcher", "this account (uid %d) is neither a launcher's nor an administrator's", c.uid)
	} else if socket == wire.OperatorSocket {
		refusal = wire.Refusef("not_an_approver", "this account (uid %d) is not an approver's; use the account that the policy names", c.uid)
	}
	return b.recordRefusal(c, op, refusal)
}

func (b *Broker) recordRefusal(c *call, op string, refusal *wire.Error) error {
	if limited, _ := b.rates.spend(c.policy, wire.OperatorSocket, c.uid); limited {
		return refusal
	}
	record := audit.Record{Type: audit.Refuse, UID: &c.uid, Reason: refusal.Reason, Request: refusal.ID, Detail: map[string]string{"op": op}}
	if s := c.policy.SubjectOf(c.uid); s != nil {
		record.Subject = s.Name
	}
	if err := b.ledger.Write(func(tx *ledger.Tx) error { tx.Append(record); return nil }); err != nil {
		return err
	}
	return refusal
}
