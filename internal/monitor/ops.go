package monitor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"countersign/internal/monitor/approval/passkeys"
	"countersign/internal/monitor/identity"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// The roles, for short.
const (
	subject  = identity.Subject
	approver = identity.Approver
	launcher = identity.Launcher
	admin    = identity.Admin
	gateway  = identity.Gateway
	anyone   = identity.Anyone
)

type operation struct {
	roles identity.Role
	do    func(*Broker, context.Context, *message) (any, error)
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

		"tools":   {subject, (*Broker).tools},
		"receipt": {subject, (*Broker).receipt},

		"sandbox": {subject, (*Broker).describeSandbox},
		"attach":  {subject, (*Broker).attach},
	},
	wire.OperatorSocket: {
		"queue":      {approver | admin, (*Broker).queue},
		"show":       {approver | admin, (*Broker).show},
		"approve":    {approver, (*Broker).approve},
		"send":       {approver, (*Broker).send},
		"deny":       {approver, (*Broker).deny},
		"away":       {approver | admin, (*Broker).away},
		"revoke":     {approver | admin, (*Broker).revoke},
		"settle":     {approver | admin, (*Broker).settleOne},
		"settle_all": {approver | admin, (*Broker).settleAll},
		"kill":       {approver | admin, (*Broker).kill},
		"run.start":  {launcher | admin, (*Broker).startRun},
		"run.end":    {launcher | admin, (*Broker).endRun},
		"health":     {approver | admin, (*Broker).health},
	},
	wire.GatewaySocket: {
		"bearer":        {gateway, (*Broker).bearer},
		"issuers":       {gateway, (*Broker).issuers},
		"site":          {gateway, (*Broker).site},
		"enroll.begin":  {gateway, (*Broker).beginEnrolling},
		"enroll.finish": {gateway, (*Broker).finishEnrolling},
		"signin.begin":  {gateway, (*Broker).beginSignIn},
		"signin.finish": {gateway, (*Broker).finishSignIn},

		// A session is enough for these. Only sign.finish, with a fresh assertion, approves or settles.
		"overview":    {approver, (*Broker).overview},
		"show":        {approver, (*Broker).show},
		"sign.begin":  {approver, (*Broker).beginSigning},
		"sign.finish": {approver, (*Broker).finishSigning},
		"deny":        {approver, (*Broker).deny},
		"revoke":      {approver, (*Broker).revoke},
		"kill":        {approver, (*Broker).kill},
		"away":        {approver, (*Broker).away},
		"signout":     {approver, (*Broker).signOut},
	},
	wire.KillSocket: {
		"kill":    {approver | admin, (*Broker).kill},
		"latched": {approver | admin, (*Broker).latched},
	},
}

// message is one line from a socket, and who the kernel says sent it.
type message struct {
	socket   string
	from     identity.Identity
	slots    *slots
	policy   *active
	who      policy.Caller // on the agent's socket
	agent    client.Message
	operator operator.Message
	relayed  relay.Message // on the gateway's socket; operator then holds its common fields
	signedIn string        // the approver whose session that has, once it is verified
	limited  bool          // the account is over its rate
}

// setPolicy sets the policy by which a message is judged, and so who its sender is.
func (b *Broker) setPolicy(c *message, p *active) {
	c.policy, c.from = p, b.identityOf(p, c.socket, c.from.Peer, c.signedIn)
}

func (b *Broker) identityOf(p *active, socket string, peer request.Peer, signedIn string) identity.Identity {
	switch {
	case socket != wire.GatewaySocket:
		return identity.Of(p.Policy, peer)
	// guard "gateway: its socket answers only its account"
	case peer.UID != b.config.Gateway.UID:
		return identity.Nobody(peer)
	case passkeys.UsesPasskeys(p.Policy, signedIn):
		return identity.Relayed(peer, p.Approvers[signedIn])
	}
	return identity.Relayed(peer, nil)
}

// decode reads one line from the socket into c, and finds its operation.
func (c *message) decode(line []byte) (name string, op operation, err error) {
	into := any(&c.operator)
	switch c.socket {
	case wire.AgentSocket:
		into = &c.agent
	case wire.GatewaySocket:
		into = &c.relayed
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if err == nil && len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0 {
		err = errors.New("text follows the object")
	}
	if err != nil {
		return "", op, wire.Errorf(reasons.Invalid, "the message is not one that this socket takes: %s", display.Cut(err.Error(), 200))
	}
	name = c.agent.Op + c.operator.Op + c.relayed.Op
	op, known := operations[c.socket][name]
	if !known {
		return "", op, wire.Errorf(reasons.Invalid, "this socket has no operation %.20q", name)
	}
	return name, op, nil
}

// handle answers one line from a socket.
func (b *Broker) handle(ctx context.Context, c *message, line []byte) (reply any, err error) {
	name, op, err := c.decode(line)
	if err != nil {
		return nil, err
	}
	if c.from.Has(gateway) && op.roles == approver {
		if err := b.authenticate(c); err != nil {
			return nil, err
		}
	}
	// These must work when the ledger does not, so the policy that is loaded will do.
	b.setPolicy(c, b.active.Load())
	unmetered := name == "health" || name == "latched" || name == "bearer" // Strangers' tokens must not use up the gateway's rate.
	if name == "kill" && c.mayKill() || unmetered && c.from.Has(op.roles) {
		return op.do(b, ctx, c)
	}
	refusedAgain, err := b.spend(c, name)
	if refusedAgain != nil || err != nil {
		return refusedAgain, err
	}
	if name != "submit" { // A submit finds out in its own transaction that the policy has changed.
		if err := c.slots.during(b.Refresh); err != nil {
			return nil, errNoPolicy
		}
	}
	err = b.withPolicy(func(p *active) (err error) {
		b.setPolicy(c, p)
		// guard "door: an operation needs its role"
		if !c.from.Has(op.roles) {
			return b.refuse(c, name)
		}
		if op.roles == subject {
			if err := b.identify(c, name); err != nil {
				return err
			}
		}
		reply, err = op.do(b, ctx, c)
		return err
	})
	return reply, err
}

// spend counts a message against its account's rates. For a submit that is over its rate,
// it returns the denial to repeat, or marks the call as limited if this one is to be recorded.
func (b *Broker) spend(c *message, op string) (refusedAgain *client.Answer, err error) {
	if op != "submit" {
		return nil, b.allowances.spendOperations(c.from, c.socket, 1)
	}
	if err := b.allowances.spendOperations(c.from, c.socket, 0); err != nil {
		return nil, err
	}
	c.limited = !b.allowances.spendRecord(c.from, c.socket)
	if c.limited && c.from.Subject == nil { // A new policy may have named this account a moment ago.
		if err := c.slots.during(b.Refresh); err == nil {
			b.setPolicy(c, b.active.Load())
			c.limited = !b.allowances.spendRecord(c.from, c.socket)
		}
	}
	if !c.limited {
		return nil, nil
	}
	return b.allowances.recentRefusal(c.from.SubjectName(), reasons.RateLimited), nil
}

// identify sets who a subject's message is from, or refuses it.
func (b *Broker) identify(c *message, op string) error {
	who, reason, err := b.caller(c)
	if err != nil {
		return err
	}
	if reason != "" {
		return b.recordRefusal(c, op, wire.Refusef(reason, "%s", reason.Advice()))
	}
	c.who = who
	return nil
}

// refuse turns away an account that lacks the role, with a record unless it is over its rate.
func (b *Broker) refuse(c *message, op string) error {
	if c.from.Has(gateway) { // The session is of someone who is no longer an approver.
		return passkeys.ErrNotSignedIn
	}
	refusal := wire.Refusef(reasons.UnknownAccount, "%s", reasons.UnknownAccount.Advice())
	switch {
	case c.from.Holder != "":
		refusal.Message = "the policy does not let the holder of this token do that"
	case strings.HasPrefix(op, "run."):
		refusal = wire.Refusef(reasons.NotALauncher, "this account (uid %d) is neither a launcher's nor an administrator's", c.from.UID)
	case c.socket == wire.GatewaySocket:
		refusal = wire.Refusef(reasons.UnknownAccount, "this account (uid %d) is not the gateway's; run the gateway as the account that [gateway] names in the broker's config", c.from.UID)
	case c.socket != wire.AgentSocket:
		refusal = wire.Refusef(reasons.NotAnApprover, "this account (uid %d) is not an approver's; use the account that the policy names", c.from.UID)
	}
	return b.recordRefusal(c, op, refusal)
}

func (b *Broker) recordRefusal(c *message, op string, refusal *wire.Error) error {
	withinRate := b.allowances.spendRecord(c.from, wire.OperatorSocket)
	if !withinRate {
		return refusal
	}
	record := c.from.Stamp(audit.Record{
		Type: audit.Refuse, By: c.signedIn, Subject: c.from.SubjectName(), Reason: refusal.Reason, Request: refusal.ID, Detail: map[string]string{"op": op},
	})
	if err := b.ledger.Write(func(tx *ledger.Tx) error { tx.Append(record); return nil }); err != nil {
		return err
	}
	return refusal
}
