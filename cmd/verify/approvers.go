package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"countersign/pkg/audit"
	"countersign/pkg/policy"
)

func withApprovers(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("approvers", "", "a `file` of the approvers' public keys, which must account for every approval")
	return cmd
}

// approvalCheck counts approvals by their method and, given --approvers, finds the first that those do not account for.
type approvalCheck struct {
	ByMethod map[string]int64 `json:"by_method"`
	Checked  bool             `json:"checked_against_approvers"`

	approvers audit.Approvers
	fault     *audit.Fault
}

func newApprovalCheck(cmd *cobra.Command) (*approvalCheck, error) {
	c := &approvalCheck{ByMethod: map[string]int64{}}
	flag := cmd.Flag("approvers")
	if flag == nil || !flag.Changed { // An empty one, as from an unset variable, must not turn the check off.
		return c, nil
	}
	data, err := readDocument(cmd, flag.Value.String())
	if err != nil {
		return nil, fmt.Errorf("--approvers: %w", err)
	}
	c.Checked = true
	c.approvers, err = audit.ParseApprovers(data)
	if err != nil {
		return nil, fmt.Errorf("--approvers %s: %w", flag.Value, err)
	}
	return c, nil
}

func (c *approvalCheck) add(r audit.Record) {
	if r.Type == audit.Approve {
		c.ByMethod[string(methodOf(r))]++
	}
	if c.Checked && c.fault == nil {
		c.fault = c.approvers.Check(r)
	}
}

func methodOf(r audit.Record) policy.Method { return cmp.Or(policy.Method(r.Method), policy.Code) }

func (c *approvalCheck) String() string {
	var counts []string
	for _, method := range slices.Sorted(maps.Keys(c.ByMethod)) {
		counts = append(counts, fmt.Sprintf("%d by %s", c.ByMethod[method], policy.Method(method).Label()))
	}
	text := strings.Join(counts, ", ")
	switch {
	case c.Checked:
		return cmp.Or(text, "none") + "; --approvers accounts for each"
	case c.ByMethod[string(policy.Passkey)] > 0:
		return text + "; each countersignature holds, but only --approvers shows whose key made it"
	}
	return text
}
