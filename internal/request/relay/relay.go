// Package relay is the protocol of the gateway's socket. The gateway passes on what a browser gave it, and
// the broker verifies that itself: no word of the gateway's says who anyone is.
package relay

import (
	"context"
	"net"
	"time"

	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// Message is what the gateway sends. These need no session:
//
//	op             fields                     reply
//	site                                      Site
//	issuers                                   their URLs
//	bearer         Token                      Caller; see Enter
//	enroll.begin   Link                       Ceremony
//	enroll.finish  Link, Registration         Enrolled
//	signin.begin                              Ceremony
//	signin.finish  Nonce, Proof               Session
//
// These need Session, and act as its approver. Without a good one, the reason is not_signed_in.
//
//	overview       After                                  Overview
//	show           ID                                     operator.Item
//	sign.begin     IDs, Verdict, Uses, For                Ceremony
//	sign.finish    IDs, Verdict, Uses, For, Nonce, Proof  Signed
//	deny           ID, Note                               client.Answer
//	revoke         ID                                     operator.Reusable
//	kill           Subject, Reason                        operator.Switch
//	away           For or Back                            operator.Away
//	signout                                               Session, which is empty
type Message struct {
	operator.Message
	Session string `json:"session,omitempty"`
	Token   string `json:"token,omitempty"` // of a remote agent or launcher
	Link    string `json:"link,omitempty"`  // the secret of an enrollment link

	IDs     []string      `json:"ids,omitempty"`     // up to audit.MaxBatch
	Verdict audit.Verdict `json:"verdict,omitempty"` // approve; or for unknown outcomes, done or failed

	Nonce        string        `json:"nonce,omitempty"` // of the Ceremony
	Proof        *Proof        `json:"proof,omitempty"`
	Registration *Registration `json:"registration,omitempty"`
}

// Call sends a message to the broker whose public directory is dir. Every error is a *wire.Error.
func Call(ctx context.Context, dir string, m Message, reply any) error {
	return wire.Call(ctx, dir, wire.GatewaySocket, m, reply)
}

// Caller is whose a token is. One part is set.
type Caller struct {
	Subject  string `json:"subject,omitempty"`
	Launcher string `json:"launcher,omitempty"`
}

// Enter has the broker verify a token. The connection then takes one message in that caller's name:
// an agent's from a subject, and an operator's from a launcher. Whoever gets it must close it.
func Enter(ctx context.Context, dir, token string) (conn *net.UnixConn, who Caller, err error) {
	conn, err = wire.Open(ctx, dir, wire.GatewaySocket, Message{Message: operator.Message{Op: "bearer"}, Token: token}, &who)
	if wire.Has(err, reasons.ReplyLost) {
		err = wire.Errorf(reasons.BrokerDown, "the broker did not answer, and nothing was sent; try again")
	}
	return conn, who, err
}

// MaxNote is the most bytes of a denial's note.
const MaxNote = 500

// The paths of the page that the broker puts in links. An enrollment link's secret follows a #, so that no proxy logs it.
const (
	RequestPath = "/r/"
	EnrollPath  = "/enroll"
)

// Site is where the broker's config says that the page is.
type Site struct {
	Origin string `json:"origin"` // such as https://countersign.example.com
	Host   string `json:"host"`   // without a port: WebAuthn's relying party
}

// Ceremony is what a browser needs to call a passkey.
type Ceremony struct {
	Site
	Challenge   []byte    `json:"challenge"`
	Nonce       string    `json:"nonce,omitempty"`
	Expires     time.Time `json:"expires"`
	Approver    string    `json:"approver,omitempty"`    // not for signing in
	User        []byte    `json:"user,omitempty"`        // for enrolling: WebAuthn's user handle
	Credentials [][]byte  `json:"credentials,omitempty"` // the approver's: to allow when signing, and to exclude when enrolling
}

// Proof is a passkey's answer.
type Proof struct {
	Credential []byte `json:"credential"` // its id
	audit.Assertion
}

// Registration is a new passkey. The gateway has taken it out of its CBOR, which the monitor does not parse.
type Registration struct {
	Credential        []byte `json:"credential"`
	Key               []byte `json:"key"` // as a DER SubjectPublicKeyInfo
	AuthenticatorData []byte `json:"authenticator_data"`
	ClientData        []byte `json:"client_data"`
}

// Enrolled is what became of a new passkey.
type Enrolled struct {
	Approver string `json:"approver"`
	Name     string `json:"name"`              // see audit.KeyName
	Request  string `json:"request,omitempty"` // if set, it works only once the admins have approved this
}

// Session is a sign-in. It can look, deny and stop, and never approve.
type Session struct {
	Token    string    `json:"token,omitempty"`
	Approver string    `json:"approver,omitempty"`
	Expires  time.Time `json:"expires,omitzero"`
}

// Signed is how the requests stand after an assertion was accepted for all of them.
type Signed struct {
	Requests []operator.Item `json:"requests"` // without previews
}

// MaxListed bounds each list of requests in an Overview.
const MaxListed = 100

// Overview is all that an approver's first screen shows. With After, the reply waits up to 25 seconds for another Revision.
// Its strings are raw: escape them before showing them.
type Overview struct {
	operator.Queue
	operator.Away
	MorePending bool            `json:"more_pending,omitempty"` // than are listed
	MoreUnknown bool            `json:"more_unknown,omitempty"`
	Decisions   []Decision      `json:"decisions"` // newest first
	Budgets     []Budget        `json:"budgets"`
	Health      operator.Health `json:"health"`
	Now         time.Time       `json:"now"`
}

// Decision is a person's recent approval or denial.
type Decision struct {
	Request operator.Item `json:"request"` // as it stands now, without a preview
	By      string        `json:"by"`
	Method  policy.Method `json:"method,omitempty"` // none for a denial
	At      time.Time     `json:"at"`
}

// Budget is a ceiling on the last 24 hours.
type Budget struct {
	Of         string       `json:"of"`                   // whose spending it counts, in words
	Unattended bool         `json:"unattended,omitempty"` // it counts only what no person approved, and past it one is needed
	Spent      action.Money `json:"spent"`
	Max        action.Money `json:"max"`
}
