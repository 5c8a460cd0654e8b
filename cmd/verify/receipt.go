package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

// receipt is the result for a receipt that verifies.
type receipt struct {
	OK            bool            `json:"ok"`
	Origin        string          `json:"origin"`
	LogSize       int64           `json:"log_size"`
	Records       []int64         `json:"records"`
	Request       string          `json:"request"`
	Subject       string          `json:"subject"`
	Purpose       string          `json:"purpose"`
	Run           string          `json:"run,omitempty"`
	Action        string          `json:"action"`
	Amount        int64           `json:"amount,omitempty"`
	Currency      string          `json:"currency,omitempty"`
	Args          json.RawMessage `json:"args,omitempty"`
	Fingerprint   string          `json:"fingerprint"`
	Policy        int64           `json:"policy"`
	Approval      string          `json:"approval,omitempty"` // the request whose approval it spent
	Approvals     []vote          `json:"approvals"`
	Countersigned bool            `json:"countersigned,omitempty"` // some record of it is
	Checked       bool            `json:"checked_against_approvers,omitempty"`
	Observed      string          `json:"observed,omitempty"` // what would have stopped it, had its subject not been observed
	Status        string          `json:"status"`
	Reason        string          `json:"reason"`
	By            string          `json:"by,omitempty"` // who denied or settled it
	Time          time.Time       `json:"time"`
	Effect        string          `json:"effect,omitempty"`
	Ref           string          `json:"ref,omitempty"`
	Simulated     bool            `json:"simulated"`
}

type vote struct {
	By           string        `json:"by"`
	Method       policy.Method `json:"method"`
	Verification string        `json:"verification"`
	Time         time.Time     `json:"time"`
}

func summarize(p audit.Proven) receipt {
	last := corrected(p.Records[len(p.Records)-1])
	r := receipt{
		OK: true, Origin: p.Origin, LogSize: p.N, Request: last.Request, Subject: last.Subject, Purpose: last.Purpose, Run: last.Run,
		Action: last.Action, Amount: last.Amount, Currency: last.Currency, Args: p.Args, Fingerprint: last.Fingerprint,
		Policy: p.Records[0].Policy, Approvals: []vote{}, Status: last.Status, Effect: last.Effect, Ref: last.Ref,
	}
	for _, record := range p.Records {
		r.Records, r.Simulated = append(r.Records, record.Seq), r.Simulated || record.Simulated
		r.Approval, r.Observed = cmp.Or(record.Approval, r.Approval), cmp.Or(record.Detail[audit.Observed], r.Observed)
		if record.Type != audit.ReadBack {
			r.Reason, r.By, r.Time = record.Reason, record.By, record.Time
		}
	}
	for _, a := range p.Approvals {
		r.Approvals, r.Simulated = append(r.Approvals, vote{a.By, methodOf(a), a.Verification, a.Time}), r.Simulated || a.Simulated
	}
	return r
}

func (r receipt) String() string {
	lines := []string{display.Line(fmt.Sprintf("ok: the receipt of request %s, signed by %s when its log had %d records", r.Request, r.Origin, r.LogSize))}
	row := func(name string, parts ...string) {
		lines = append(lines, fmt.Sprintf("%-12s %s", name, display.Line(strings.Join(parts, ""))))
	}
	with := func(label, value string) string {
		if value == "" {
			return ""
		}
		return label + value
	}
	row("action", r.Action)
	if r.Currency != "" {
		row("amount", action.Money{Minor: r.Amount, Currency: r.Currency}.String())
	}
	row("arguments", cmp.Or(string(r.Args), "none in this receipt"))
	row("subject", r.Subject, with(", for ", r.Purpose), with(", in run ", r.Run))
	row("fingerprint", cmp.Or(r.Fingerprint, "none: it was refused before it was resolved"))
	row("policy", fmt.Sprintf("version %d", r.Policy))
	for _, v := range r.Approvals {
		row("approved by", v.By, ", through verification ", v.Verification, ", at ", v.Time.Format(time.RFC3339), ", by ", v.Method.Label())
	}
	if r.Countersigned {
		row("passkeys", "each countersignature holds")
	}
	if r.Countersigned && !r.Checked {
		row("", "give --approvers to check whose keys made them")
	}
	if len(r.Approvals) == 0 {
		row("approved by", "nobody")
	}
	if r.Approval != "" && r.Approval != r.Request {
		row("approval", "a reusable one, given for request ", r.Approval)
	}
	if r.Observed != "" {
		row("observed", "it went ahead only because its subject was observed; otherwise: ", r.Observed)
	}
	row("outcome", r.Status, with(", reason ", r.Reason), with(", by ", r.By), ", at ", r.Time.Format(time.RFC3339))
	row("read-back", cmp.Or(r.Effect, "none"), with(", ", r.Ref))
	if r.Simulated {
		row("simulated", "yes: a simulator stood in for a real provider")
	} else {
		row("simulated", "no")
	}
	return strings.Join(lines, "\n")
}

func receiptCommand() *cobra.Command {
	return withApprovers(withKey(&cobra.Command{
		Use:   "receipt FILE --key broker.pub",
		Short: "Check one request's receipt, and show what it proves",
		Long: `Check one request's receipt, and show what it proves. FILE may be - for
standard input.

Exit 0 means that the receipt is genuine. The request may still have been denied:
read its outcome.`,
		Example: `  countersign-verify receipt receipt.json --key broker.pub
  countersign-request receipt ID | countersign-verify receipt - --key broker.pub --json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			keys, err := readKeys(cmd)
			if err != nil {
				return err
			}
			p, err := readInput(cmd, args[0], func(in io.Reader) (audit.Proven, error) { return audit.VerifyReceipt(in, keys) })
			if fault, ok := errors.AsType[*audit.Fault](err); ok {
				return reportFault(cmd, "receipt", fault)
			} else if err != nil {
				return fmt.Errorf("%w; give a file written by 'countersign-request receipt'", err)
			}
			approvals, err := newApprovalCheck(cmd)
			if err != nil {
				return err
			}
			r := summarize(p)
			r.Checked = approvals.Checked
			for _, record := range slices.Concat(p.Approvals, p.Records) {
				approvals.add(record)
				r.Countersigned = r.Countersigned || record.Countersignature != nil
			}
			if approvals.fault != nil {
				return reportFault(cmd, "receipt", approvals.fault)
			}
			return cli.Print(cmd, r, r.String())
		},
	}))
}
