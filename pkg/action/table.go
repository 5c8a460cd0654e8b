package action

import (
	"slices"
)

var (
	amount    = Arg{Name: "amount", Help: "a plain decimal, such as 12.50", Kind: Amount, Required: true}
	currency  = Arg{Name: "currency", Help: "a three-letter code, such as USD", Kind: Currency, Required: true}
	reason    = Arg{Name: "reason", Help: "why; an approver sees it marked as the agent's words", Kind: Reason, Max: 2000}
	reference = Arg{Name: "reference", Help: "what it is for in your books, such as a ticket: up to 64 letters, digits and _ - . # / :", Kind: Reason, Label: true}
)

// table is every action. Each family of rows has its own file.
var table = slices.Concat(
	payments,
	records,
	network,
	files,
	schedules,
	hosts,
	processes,
	plugins,
	administration,
)

var payments = []Spec{
	{
		Name: "stripe.refund", Summary: "Refund all or part of a charge",
		Example: `--charge ch_1 --amount 12.50 --currency USD --reason "arrived broken"`,
		Args: []Arg{
			{Name: "charge", Help: "the charge (ch_... or py_...) or its PaymentIntent (pi_...)", Kind: Resource, Required: true},
			amount, currency, reason, reference,
		},
		Options: []Option{{Name: "platform_pays", Help: "a refund that a Connect platform bears alone needs no person for that reason", Kind: Flag}},
		Money:   true, Merge: true, Idempotent: true, Portable: true, Providers: []Provider{Stripe},
	},
	{
		Name: "stripe.charge", Summary: "Charge a customer's saved payment method, off session",
		Example: "--customer cus_1 --amount 20.00 --currency USD",
		Args: []Arg{
			{Name: "customer", Help: "the customer (cus_...)", Kind: Resource, Required: true},
			{Name: "payment-method", Help: "one of the customer's methods (pm_... or card_...); by default their default method, or else their default source"},
			amount, currency, reason, reference,
		},
		Money: true, Merge: true, Idempotent: true, Portable: true, Income: true, Providers: []Provider{Stripe},
	},
	{
		Name: "stripe.transfer", Summary: "Transfer from the balance to a connected account",
		Example: "--destination acct_1 --amount 100.00 --currency USD",
		Args: []Arg{
			{Name: "destination", Help: "the connected account (acct_...)", Kind: Resource, Required: true},
			amount, currency, reason, reference,
		},
		Money: true, Merge: true, Idempotent: true, Portable: true, Providers: []Provider{Stripe},
	},
	{
		Name: "message.send", Summary: "Send an SMS or an email",
		Example: `--to buyer@customers.example --subject "Your refund" --body "It is on its way."`,
		Args: []Arg{
			{Name: "to", Help: "an email address, or a phone number such as +15555550123", Kind: Destination, Required: true, List: true, Max: 1000},
			{Name: "subject", Help: "an email's subject line", Kind: Text, Max: 500},
			{Name: "body", Help: "the text", Kind: Text, Required: true, Max: 64 << 10},
			reason, reference,
		},
		Options: []Option{{Name: "max_recipients", Help: "recipients of one message", Kind: Count, Default: 1}},
		Merge:   true, Egress: true, Portable: true, Providers: []Provider{Email, SMS},
	},
}

var administration = []Spec{
	{
		Name: ModifyPolicy, Summary: "Make another policy the active one",
		Args: []Arg{
			{Name: "by", Help: "who applied it", Required: true},
			{Name: "source", Help: "the new policy", Kind: Text, Required: true, Max: 4 << 20},
		},
		Admin: true, Portable: true,
	},
	{
		Name: EnrollApprover, Summary: "Let an approver use a new passkey",
		Args: []Arg{
			{Name: "by", Help: "who invited them", Required: true},
			{Name: "approver", Help: "whose it is", Kind: Resource, Required: true},
			{Name: "key", Help: "its public key", Required: true, Max: 1 << 10},
			{Name: "credential", Help: "all that the broker keeps of it", Kind: JSON, Required: true, Max: 8 << 10},
		},
		Admin: true, Portable: true,
	},
}
