package policy

import (
	"slices"
	"strings"
)

// Approver is a person who may approve. Programs may compare these, so it holds no slice or map.
type Approver struct {
	Name   string
	Person string // equal for approvers who share a phone, a Slack user or the account of a terminal
	Hours  Hours

	Account string // "" if they have none, and then UID is NoAccount
	UID     uint32

	Phone        string // E.164, or ""
	Channel      string // of codes: sms or call
	TextsPerHour int64  // codes sent to the phone; and notices about any one subject

	Slack string // their user id, or ""

	methods [4]Method // in their own order, and then empty
	notify  [4]string // in the order of Services
}

// Methods returns the approver's methods.
func (a *Approver) Methods() []Method {
	return slices.DeleteFunc(slices.Clone(a.methods[:]), func(m Method) bool { return m == "" })
}

// Uses reports whether the approver has a method.
func (a *Approver) Uses(m Method) bool { return slices.Contains(a.Methods(), m) }

// Notify returns the approver's address at each service that tells them of a request.
func (a *Approver) Notify() map[Service]string {
	addresses := map[Service]string{}
	for i, service := range Services() {
		if a.notify[i] != "" {
			addresses[service] = a.notify[i]
		}
	}
	return addresses
}

// Method is a way to approve.
type Method string

// The methods.
const (
	Passkey  Method = "passkey"  // signs the request's terms, on the page
	Code     Method = "code"     // from a phone, typed under the approver's own account
	Slack    Method = "slack"    // a button, with no second factor
	Terminal Method = "terminal" // the approver's own account, with no second factor
)

// Methods returns every method, the strongest first.
func Methods() []Method { return []Method{Passkey, Code, Slack, Terminal} }

// Weaker reports whether a method takes no second factor.
func (m Method) Weaker() bool { return m == Slack || m == Terminal }

// Label names a method for a person.
func (m Method) Label() string {
	if m.Weaker() {
		return string(m) + " (weaker: no second factor)"
	}
	return string(m)
}

// Labels names several methods for a person.
func Labels(methods []Method, separator string) string {
	var labels []string
	for _, m := range methods {
		labels = append(labels, m.Label())
	}
	return strings.Join(labels, separator)
}

// MethodsWithin returns the approver's methods that a grant's leave, in the approver's order.
func (a *Approver) MethodsWithin(allowed []Method) []Method {
	return narrowMethods(a.Methods(), allowed)
}

// narrowMethods returns what two lists have in common. A nil list is every method.
func narrowMethods(a, b []Method) []Method {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	return slices.DeleteFunc(append([]Method{}, a...), func(m Method) bool { return !slices.Contains(b, m) })
}

// Service is a way to tell an approver of a request.
type Service string

// The services.
const (
	ViaSlack Service = "slack"
	ViaNtfy  Service = "ntfy"
	ViaSMS   Service = "sms"
	ViaEmail Service = "email"
)

// Services returns every service.
func Services() []Service { return []Service{ViaSlack, ViaNtfy, ViaSMS, ViaEmail} }

// People counts the different people among some approvers who have one of these methods.
func (p *Policy) People(names []string, allowed []Method) int {
	people := map[string]bool{}
	for _, name := range names {
		if a := p.Approvers[name]; a != nil && len(a.MethodsWithin(allowed)) > 0 {
			people[a.Person] = true
		}
	}
	return len(people)
}
