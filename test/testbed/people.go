package testbed

import (
	"fmt"
	"strings"
)

// Account is a uid, which needs no passwd entry. Its group has the same number.
type Account uint32

// The accounts of a Bed.
const (
	Admin     Account = 0
	Broker    Account = 61001
	Agent     Account = 61002
	Operator  Account = 61003
	Agent2    Account = 61004
	Operator2 Account = 61005
	Stranger  Account = 61006
	Launcher  Account = 61007
	Gateway   Account = 61008
)

// The phones of the approvers in People.
const (
	Phone  = "+15555550100"
	Phone2 = "+15555550101"
)

// People starts a policy with two subjects and two approvers.
const People = `version = 1
[subject.support]
account = 61002
purpose = "remediation"
[subject.other]
account = 61004
purpose = "remediation"
[approver.oncall]
account = 61003
phone = "` + Phone + `"
[approver.second]
account = 61005
phone = "` + Phone2 + `"
`

// Refunds is a grant for People's support, to which more keys can be appended.
const Refunds = `[[grant]]
id = "refunds"
subject = "support"
purpose = "remediation"
action = "stripe.refund"
resource = "ch_*"
currency = "USD"
approve_above = "25.00"
approvers = ["oncall"]
`

// OthersRefunds is Refunds for People's second subject.
var OthersRefunds = strings.NewReplacer(`"refunds"`, `"others"`, `"support"`, `"other"`).Replace(Refunds)

// OthersRefundsBySecond is OthersRefunds with People's second approver.
var OthersRefundsBySecond = strings.Replace(OthersRefunds, `"oncall"`, `"second"`, 1)

// TwoApproverRefunds is Refunds with both of People's approvers, who are asked at once.
var TwoApproverRefunds = strings.Replace(Refunds, `["oncall"]`, `["oncall", "second"]`+"\nask_next_after = \"0s\"", 1)

// PeopleWithKey returns People with one more key in a table, such as "[subject.support]".
func PeopleWithKey(table, key string) string {
	return strings.Replace(People, table, table+"\n"+key, 1)
}

// MoneyGrant returns a grant of a money action to support, on any resource and with more keys.
func MoneyGrant(action, currency, keys string) string {
	return fmt.Sprintf(`[[grant]]
id = "%[1]s-%[2]s"
subject = "support"
purpose = "remediation"
action = %[1]q
currency = %[2]q
%[3]s
`, action, currency, keys)
}

// Leads is two more approvers for People, who have only passkeys.
const Leads = `
[approver.lead]
methods = ["passkey"]

[approver.deputy]
methods = ["passkey"]
`

// LeadsRefunds is Refunds with both of those approvers.
var LeadsRefunds = strings.Replace(Refunds, `["oncall"]`, `["lead", "deputy"]`, 1)
