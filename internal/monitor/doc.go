// Package monitor decides every request, of every action, and records the decision before anything is done.
//
// A refund that needs a person passes through these files, in this order:
//
//	serve.go     accepts the connection, and asks the kernel who the peer is
//	ops.go       decodes the message, and checks the peer's role and rate
//	submit.go    makes the call canonical
//	propose.go   ends it early if it is a repeat, or the switch is engaged
//	work.go      registers the attempt, so that the switch can cancel it from here on
//	resolve.go   has the effect name it, package gate admit it, and a worker fetch the facts
//	claim.go     decides it in one transaction, which here holds it for approval
//	sweep.go     has the approval method ask an approver
//	operator.go  takes the approver's proof, which the method verifies and counts as a vote
//	advance.go   finds the approved request
//	claim.go     resolves it again and, if nothing has changed, claims it and reserves its money
//	dispatch.go  has a worker perform it and read it back, and records the outcome
//	answer.go    tells the agent what it may know
//
// If the outcome is lost, advance.go reads the provider until it is settled. Every effect is called
// through package handles, which keeps sensitive values from the agent. A refund has none. Only an effect that
// does nothing but decide, and so returns nobody's data, has its outcome recorded with its claim, in decision.go.
package monitor
