package brokertest

import (
	"context"
	"encoding/json"
	"net/http/httptest"
	"testing"
	"time"

	"countersign/internal/gateway"
	"countersign/internal/host/approveradmin"
	"countersign/internal/request/relay"
	"countersign/internal/request/wire"
	"countersign/test/phone"
	"countersign/test/testbed"
)

// Gateway is the account that passes the page's messages on.
var Gateway = Role{Account: testbed.Gateway}

// NewWithPage is New for a broker with a gateway, which runs in the test's process too.
func NewWithPage(t *testing.T, policy string) *Broker {
	t.Helper()
	b := New(t, policy)
	b.AddGateway(testbed.Origin)
	b.page = httptest.NewServer(gateway.New(b.relay, gateway.EntranceTo(b.Public), "test"))
	t.Cleanup(b.page.Close)
	return b
}

// StartWithPage is Start for such a broker.
func StartWithPage(t *testing.T, policy string) *Broker {
	t.Helper()
	b := NewWithPage(t, policy)
	b.Start()
	return b
}

func (b *Broker) relay(_ context.Context, m relay.Message, reply any) error {
	r := b.As(Gateway).Send(wire.GatewaySocket, m)
	if r.Err != nil {
		return r.Err
	}
	return json.Unmarshal(r.JSON, reply)
}

// Invite returns a link that lasts 15 minutes, by which an approver enrolls a passkey.
func (b *Broker) Invite(approver string) string {
	b.T.Helper()
	l := b.openLedger()
	defer l.Close()
	invited, err := approveradmin.Invite(b.config(), l, approver, Admin.Name, 15*time.Minute, root)
	b.Must(err)
	return invited.Link
}

// RevokeKeys ends all of an approver's passkeys.
func (b *Broker) RevokeKeys(approver string) {
	b.T.Helper()
	l := b.openLedger()
	defer l.Close()
	_, err := approveradmin.Revoke(l, approver, "", Admin.Name, root)
	b.Must(err)
}

// NewPhone returns a phone whose passkey is not enrolled.
func (b *Broker) NewPhone() *phone.Phone { return phone.New(b.T, b.page.URL, testbed.Origin) }

// SignedIn returns a phone on which an approver has enrolled a passkey and signed in.
func (b *Broker) SignedIn(approver string) *phone.Phone {
	b.T.Helper()
	p := b.NewPhone()
	p.Enroll(b.Invite(approver)).WantOK()
	p.SignIn().WantOK()
	return p
}
