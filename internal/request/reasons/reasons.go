// Package reasons is the table of the stable codes that say why a request stands as it does, or why
// an operation was refused. Agents and scripts branch on them, so a released code is never renamed.
package reasons

import (
	"maps"
	"slices"
)

// Reason is one of the codes below. The zero value is none.
type Reason string

// table holds each reason's advice.
var table = make(map[Reason]string, 160) // Growing it would slow every program's start.

// define adds a reason. Its advice says what to do next, and names no rule and no threshold.
// A reason without advice always comes with words of its own.
func define(code, advice string) Reason {
	table[Reason(code)] = advice
	return Reason(code)
}

// Advice returns the usual words for a reason, or "".
func (r Reason) Advice() string { return table[r] }

// Known reports whether a reason is in the table.
func (r Reason) Known() bool {
	_, known := table[r]
	return known
}

// All returns every reason, in order.
func All() []Reason { return slices.Sorted(maps.Keys(table)) }

// The policy's verdicts. Package policy has the same codes as strings.
var (
	Allowed           = define("allowed", "it is being carried out; follow it with 'countersign-request wait ID'")
	DestinationDenied = define("destination_denied", "you may not send to that destination")
	GrantExpired      = define("grant_expired", "your grant for this has expired; ask an administrator to renew it")
	NeedsApproval     = define("needs_approval", "a person must approve this; follow it with 'countersign-request wait ID', and do not submit it again")
	NoApprover        = define("no_approver", "this needs a person, and your grant names nobody to ask; hand it to a person")
	NoGrant           = define("no_grant", "you have no grant for this; 'countersign-request grants' lists what you may ask for")
	NotReleased       = define("not_released", "a handle in it stands for a field that may not be sent to that destination")
	Observed          = define("observed", "it is being carried out; follow it with 'countersign-request wait ID'")
	OverBudget        = define("over_budget", "the budget does not cover this, and no approval lifts that; try later, or hand it to a person")
	OverCount         = define("over_count", "as many such calls have been made as the policy allows, and no approval lifts that; try later, or hand it to a person")
	OverLimit         = define("over_limit", "the request is larger than your grant allows; ask for less")
	OverMaxAmount     = define("over_max_amount", "the amount is above what you may ask for at once, and no approval lifts that; hand it to a person")
	UntrustedArgument = define("untrusted_argument", "")
)

// Of any message, on any socket.
var (
	BadRecord         = define("bad_record", "what was stored of it is damaged, and nothing ran; tell an administrator")
	BrokerDown        = define("broker_down", "")
	Busy              = define("busy", "")
	Error             = define("error", "")
	InternalError     = define("internal_error", "the broker met a bug as it looked at this, and nothing ran; tell an administrator")
	Invalid           = define("invalid", "")
	LedgerUnavailable = define("ledger_unavailable", "")
	NoReply           = define("no_reply", "")
	NotFound          = define("not_found", "")
	PolicyUnavailable = define("policy_unavailable", "")
	ReplyLost         = define("reply_lost", "")
)

// Of approvals, and of what operators ask.
var (
	AlreadyApproved    = define("already_approved", "")
	BadAssertion       = define("bad_assertion", "")
	BadLink            = define("bad_link", "")
	MethodNotAllowed   = define("method_not_allowed", "")
	NoPasskey          = define("no_passkey", "")
	NotSignedIn        = define("not_signed_in", "")
	BadToken           = define("bad_token", "")
	CodeExpired        = define("code_expired", "")
	DeniedByApprover   = define("denied_by_approver", "a person denied this; do not submit it again")
	LockedOut          = define("locked_out", "")
	NoCode             = define("no_code", "")
	NotALauncher       = define("not_a_launcher", "")
	NotAnAdministrator = define("not_an_administrator", "")
	NotAnApprover      = define("not_an_approver", "")
	NotConfirmed       = define("not_confirmed", "")
	NotReusable        = define("not_reusable", "")
	NotUnknown         = define("not_unknown", "")
	ProviderLost       = define("provider_lost", "")
	TooManyTexts       = define("too_many_texts", "")
	Undeliverable      = define("undeliverable", "no code could reach an approver, and nothing ran; tell an administrator")
	WrongCode          = define("wrong_code", "")
)

// The door's own, for a request of any action.
var (
	Approved            = define("approved", "it is approved and being carried out; follow it with 'countersign-request wait ID'")
	Canceled            = define("canceled", "you canceled it, and nothing ran")
	Done                = define("done", "")
	Expired             = define("expired", "nobody approved it in time, and nothing ran; submit it again if it is still wanted")
	Interrupted         = define("interrupted", "it was stopped before it began, and nothing ran")
	InvalidHandle       = define("invalid_handle", "")
	InvalidRun          = define("invalid_run", "COUNTERSIGN_RUN is not the token of a run of this account's, or that run is over")
	KeyReused           = define("key_reused", "that key was used with other arguments; use a new key for a new request")
	Killed              = define("killed", "the kill switch stopped this, and nothing ran; only an administrator can clear it")
	NoRun               = define("no_run", "this subject works only inside a run; set COUNTERSIGN_RUN to the run's token")
	NoTrace             = define("no_trace", "it is being sent again under the same key; follow it with 'countersign-request wait ID'")
	NotConfigured       = define("not_configured", "")
	NotFinished         = define("not_finished", "")
	NotPending          = define("not_pending", "")
	OutcomeUnknown      = define("outcome_unknown", "")
	ProviderUnavailable = define("provider_unavailable", "the provider could not be asked for the facts, so nothing was done; try again later")
	RateLimited         = define("rate_limited", "too many requests, so this one was not looked at, and an earlier try may have run; wait a minute, then repeat it unchanged")
	RunEnded            = define("run_ended", "its run was ended, and nothing ran")
	RunExhausted        = define("run_exhausted", "this run has made all the requests that it may; stop, and report what is left to do")
	Settled             = define("settled", "an operator recorded that it did not happen")
	Stale               = define("stale", "the policy or the facts changed while it waited, so nothing ran; submit it again if it is still wanted")
	TooDeep             = define("too_deep", "")
	TooManyPending      = define("too_many_pending", "too many of your requests wait for a person; wait for one, or cancel one")
	TooManyUnknown      = define("too_many_unknown", "too many of your outcomes are unknown, so nothing was done; ask an operator to settle them")
	TooMuchStored       = define("too_much_stored", "the broker holds as much for you as it may, so nothing was done; large arguments and results are let go 15 minutes after their request ends or is canceled, and the count of all else starts afresh at midnight UTC; tell an administrator if that is too late")
	TooMuchWork         = define("too_much_work", "your calls have kept the broker too busy, so this one was not looked at; wait a minute, then try again")
	UnknownAccount      = define("unknown_account", "this account is not a subject of the policy; ask an administrator to add it")
	UnknownHandle       = define("unknown_handle", "")
	Unrecorded          = define("unrecorded", "")
	WorkerUnavailable   = define("worker_unavailable", "")
)

// Of payments and messages.
var (
	AmountRefused       = define("amount_refused", "")
	ApproverPhone       = define("approver_phone", "")
	CurrencyMismatch    = define("currency_mismatch", "")
	Declined            = define("declined", "")
	Disputed            = define("disputed", "")
	ExceedsRefundable   = define("exceeds_refundable", "")
	InsufficientBalance = define("insufficient_balance", "")
	InvalidDestination  = define("invalid_destination", "")
	InvalidMessage      = define("invalid_message", "")
	NoPaymentMethod     = define("no_payment_method", "")
	NotRefundable       = define("not_refundable", "")
	ProviderApproval    = define("provider_approval", "")
	ProviderBusy        = define("provider_busy", "")
	ProviderFailed      = define("provider_failed", "")
	ProviderRefused     = define("provider_refused", "")
	ProviderUnclear     = define("provider_unclear", "")
)

// Of the network.
var (
	AddressDenied = define("address_denied", "")
	InvalidHeader = define("invalid_header", "")
	InvalidMethod = define("invalid_method", "")
	InvalidPush   = define("invalid_push", "")
	InvalidURL    = define("invalid_url", "")
	Unreachable   = define("unreachable", "")
)

// Of files and programs.
var (
	Changed              = define("changed", "")
	DigestMismatch       = define("digest_mismatch", "")
	DiskError            = define("disk_error", "")
	DiskFull             = define("disk_full", "")
	HardLink             = define("hard_link", "")
	InvalidEnv           = define("invalid_env", "")
	InvalidPath          = define("invalid_path", "")
	InvalidScript        = define("invalid_script", "")
	IsAFolder            = define("is_a_folder", "")
	NoAccess             = define("no_access", "")
	NoSandbox            = define("no_sandbox", "")
	NotAFolder           = define("not_a_folder", "")
	NotEmpty             = define("not_empty", "")
	NotStarted           = define("not_started", "")
	NotSupported         = define("not_supported", "")
	OutsideWorkspace     = define("outside_workspace", "")
	SecretNotBound       = define("secret_not_bound", "")
	SecretUnavailable    = define("secret_unavailable", "")
	SpecialFile          = define("special_file", "")
	TooLarge             = define("too_large", "")
	UnsafeExecutable     = define("unsafe_executable", "")
	WorkspaceUnavailable = define("workspace_unavailable", "")
)

// Of plugins, tools, records, schedules and the policy.
var (
	AlreadyEnabled    = define("already_enabled", "")
	AlreadyInstalled  = define("already_installed", "")
	HandleInSchedule  = define("handle_in_schedule", "")
	InvalidAmount     = define("invalid_amount", "")
	InvalidArguments  = define("invalid_arguments", "")
	InvalidInput      = define("invalid_input", "")
	InvalidPlugin     = define("invalid_plugin", "")
	InvalidPolicy     = define("invalid_policy", "")
	InvalidTool       = define("invalid_tool", "")
	NameTaken         = define("name_taken", "")
	NoWorkspace       = define("no_workspace", "")
	NotApproved       = define("not_approved", "")
	NotInstalled      = define("not_installed", "")
	PluginDisabled    = define("plugin_disabled", "")
	PluginUnavailable = define("plugin_unavailable", "")
	SourceUnreadable  = define("source_unreadable", "")
	TooManyNotes      = define("too_many_notes", "")
)
