package brokertest

import (
	"encoding/json"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// Role is someone whom a test acts as. A policy with other people needs roles of its own.
type Role struct {
	Account testbed.Account
	Name    string // that an operator gives, as with --by
	Phone   string // of an approver
}

// The subjects and approvers of testbed.People, root, and an account that no policy names.
var (
	Support  = Role{Account: testbed.Agent}
	Other    = Role{Account: testbed.Agent2}
	Oncall   = Role{Account: testbed.Operator, Name: "oncall", Phone: testbed.Phone}
	Second   = Role{Account: testbed.Operator2, Name: "second", Phone: testbed.Phone2}
	Admin    = Role{Account: testbed.Admin, Name: "admin"}
	Stranger = Role{Account: testbed.Stranger}
)

// Peer sends messages in a role. Any role may try any operation. A method that
// only sends one message never fails the test, so any goroutine may call it.
type Peer struct {
	broker *Broker
	role   Role
	key    string
}

// As returns the peer for a role.
func (b *Broker) As(role Role) Peer { return Peer{broker: b, role: role} }

// Refund is Support's Refund.
func (b *Broker) Refund(charge, amount string) Reply { return b.As(Support).Refund(charge, amount) }

// Named returns a peer with the same account that gives another name, truly or not.
func (p Peer) Named(name string) Peer {
	p.role.Name = name
	return p
}

// WithKey returns a peer that submits with an idempotency key.
func (p Peer) WithKey(key string) Peer {
	p.key = key
	return p
}

// Send sends any message to one of the broker's sockets.
func (p Peer) Send(socket string, message any) Reply {
	r := Reply{t: p.broker.T}
	line, err := p.broker.exchange(p.role.Account, socket, message)
	if err != nil {
		r.Err = wire.Errorf(reasons.BrokerDown, "%v", err)
		r.JSON, _ = json.Marshal(r.Err) // It holds only plain data.
		return r
	}
	r.parse(line)
	return r
}

// Submit proposes a call.
func (p Peer) Submit(name string, args action.Args) Reply {
	return p.Send(wire.AgentSocket, client.Message{Op: "submit", Action: name, Args: args, Key: p.key})
}

// Refund proposes a refund in USD.
func (p Peer) Refund(charge, amount string) Reply {
	return p.Submit("stripe.refund", action.Args{"charge": {charge}, "amount": {amount}, "currency": {"USD"}})
}

// Transfer proposes a transfer in USD.
func (p Peer) Transfer(destination, amount string) Reply {
	return p.Submit("stripe.transfer", action.Args{"destination": {destination}, "amount": {amount}, "currency": {"USD"}})
}

// Status asks where a request stands.
func (p Peer) Status(id string) Reply {
	return p.Send(wire.AgentSocket, client.Message{Op: "status", ID: id})
}

// Wait is Status once the request is neither pending nor running, or after a minute.
func (p Peer) Wait(id string) Reply {
	return p.Send(wire.AgentSocket, client.Message{Op: "wait", ID: id, WaitMS: time.Minute.Milliseconds()})
}

// Cancel withdraws a pending request.
func (p Peer) Cancel(id string) Reply {
	return p.Send(wire.AgentSocket, client.Message{Op: "cancel", ID: id})
}

// Operate sends a message to the operator's socket, in the peer's name.
func (p Peer) Operate(m operator.Message) Reply {
	m.By = p.role.Name
	return p.Send(wire.OperatorSocket, m)
}

// Queue returns what waits for the peer.
func (p Peer) Queue() (q operator.Queue) {
	p.broker.T.Helper()
	p.Operate(operator.Message{Op: "queue"}).Decode(&q)
	return q
}

// Show returns a request as the peer sees it.
func (p Peer) Show(id string) (item operator.Item) {
	p.broker.T.Helper()
	p.Operate(operator.Message{Op: "show", ID: id}).Decode(&item)
	return item
}

// State returns where the peer stands with a request as its approver, such as "queued" or "sent".
func (p Peer) State(id string) string {
	p.broker.T.Helper()
	for _, a := range p.broker.As(Admin).Show(id).Approvers {
		if a.Name == p.role.Name {
			return a.State
		}
	}
	return ""
}

// Code waits until a code for the request has been sent to the peer, and reads it from the phone.
func (p Peer) Code(id string) string {
	p.broker.T.Helper()
	p.broker.Eventually(p.role.Name+" has a code for "+id, func() bool { return p.State(id) == "sent" })
	return p.broker.Twilio.Code(p.role.Phone)
}

// Enter gives a code for a request.
func (p Peer) Enter(id, code string) Reply {
	return p.Operate(operator.Message{Op: "approve", ID: id, Code: code})
}

// Approve waits for the request's code, and enters it.
func (p Peer) Approve(id string) Reply {
	p.broker.T.Helper()
	return p.Enter(id, p.Code(id))
}

// SendCode asks for a new code for a request, ahead of the queue.
func (p Peer) SendCode(id string) Reply { return p.Operate(operator.Message{Op: "send", ID: id}) }

// SendReusableCode asks for a code that makes a reusable approval.
func (p Peer) SendReusableCode(id string, uses int, span time.Duration) Reply {
	return p.Operate(operator.Message{Op: "send", ID: id, Uses: uses, For: span})
}

// Deny ends a pending request.
func (p Peer) Deny(id string) Reply { return p.Operate(operator.Message{Op: "deny", ID: id}) }

// Revoke ends a reusable approval.
func (p Peer) Revoke(id string) Reply { return p.Operate(operator.Message{Op: "revoke", ID: id}) }

// Settle says how a request with an unknown outcome ended.
func (p Peer) Settle(id string, outcome client.Status) Reply {
	return p.Operate(operator.Message{Op: "settle", ID: id, Outcome: string(outcome)})
}

// Kill has the broker engage the switch of a subject, or of Everyone.
func (p Peer) Kill(subject string) Reply {
	return p.Send(wire.KillSocket, operator.Message{Op: "kill", By: p.role.Name, Subject: subject})
}
