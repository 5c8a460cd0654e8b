package player

import (
	"path/filepath"
	"slices"
	"strings"

	"countersign/internal/request/operator"
	"countersign/internal/request/wire"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// Show returns a request as an approver sees it.
func (p *Player) Show(id string) (item operator.Item) {
	p.run(testbed.Admin, "approve", "--json", "show", id).Want(0).Decode(&item)
	return item
}

// Approve has an approver give the code that reaches their simulated phone.
func (p *Player) Approve(id, approver, phone string) (answer client.Answer) {
	p.bed.Eventually("a code is sent", func() bool {
		return slices.ContainsFunc(p.Show(id).Approvers, func(a operator.Approver) bool { return a.State == "sent" })
	})
	p.run(testbed.Operator, "approve", "--json", p.bed.Twilio.Code(phone), "--approved-by", approver, "--id", id).Decode(&answer)
	return answer
}

// Log exports the log, and reports whether an outsider can verify it.
func (p *Player) Log() (export string, verified bool) {
	export = p.run(testbed.Admin, "broker", "export").Want(0).Stdout
	verify := p.command(testbed.Stranger, "verify", "log", "-", "--key", filepath.Join(p.bed.Public, wire.PublicKey))
	verify.Stdin = strings.NewReader(export)
	return export, p.bed.Finish(verify).Exit == 0
}
