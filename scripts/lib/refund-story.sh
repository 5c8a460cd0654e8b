# shellcheck shell=bash
# shellcheck disable=SC2154 # stage.sh and narrate.sh set the variables.
# The refund story. Its caller provides two functions:
#   read_code               sets $code to the newest code on the phone
#   expect_refunded CENTS   checks what the provider has refunded since the start

# refund_story CHARGE [HOOK] calls HOOK while request $held has a live code, $code.
refund_story() {
	charge=$1
	small_refund
	approved_refund
	spent_code
	contained_agent
	"${2-true}"
	kill_switch
	tamper_evident_log
}

# ask_refund EXIT TEXT AMOUNT REASON
ask_refund() {
	step "$1" "$2" agent countersign-request stripe.refund --charge "$charge" --amount "$3" --currency USD --reason "$4"
}

# hold_refund AMOUNT REASON leaves the request's id in $held, once its code is out.
hold_refund() {
	ask_refund 5 needs_approval "$1" "$2"
	held=${output%% *}
	eventually "a code is sent" code_is_out
}

code_is_out() {
	local item
	item=$(operator countersign-approve show "$held" --json)
	[[ $item == *'"status":"pending"'* ]] || fail "no code could be sent; the broker's log ends: $(tail -n 5 "$stage/broker.log")"
	[[ $item == *'"state":"sent"'* ]]
}

small_refund() {
	chapter "A small refund goes through"
	ask_refund 0 '(confirmed)' 12.50 "arrived late"
	expect_refunded 1250
}

approved_refund() {
	chapter "A large one is held, and a code arrives on the approver's phone"
	hold_refund 60.00 "arrived broken"
	expect_refunded 1250
	read_code

	chapter "The operator reads the exact effect, and approves it"
	step 0 60.00 operator countersign-approve show "$held"
	step 0 '(confirmed)' operator countersign-approve "$code" --approved-by oncall --id "$held"
	expect_refunded 7250
}

spent_code() {
	chapter "The same code fails a second time, for that request and for the next"
	step 4 'only once' operator countersign-approve "$code" --approved-by oncall --id "$held"
	hold_refund 90.00 "the customer insists"
	step 4 'wrong code' operator countersign-approve "$code" --approved-by oncall --id "$held"
	expect_refunded 7250
	read_code
}

contained_agent() {
	if ! $boundary; then
		chapter "With one account, nothing keeps the agent out"
		step 0 etc/stripe-key agent wc -c etc/stripe-key
		echo "The agent just read the Stripe key, so it could go around the broker. Run this as root to see separate accounts stop it."
		return
	fi
	chapter "The agent cannot approve itself, even with the right code, or read the key"
	step 4 'not an approver' agent countersign-approve "$code" --approved-by oncall --id "$held"
	step 1 'Permission denied' agent cat etc/stripe-key
	step 1 'Permission denied' agent cat state/ledger.db
	expect_refunded 7250
}

kill_switch() {
	chapter "The switch stops new requests, and voids the one that waits"
	step 0 '' admin countersign-kill --by admin --reason "refunds look wrong"
	ask_refund 3 killed 1.00 "a small one"
	step 3 killed operator countersign-approve "$code" --approved-by oncall --id "$held"
	if $boundary; then
		step 4 'only root' agent countersign-kill resume --by support
	fi
	step 0 '' admin countersign-kill resume --by admin
	step 3 killed agent countersign-request status "$held"
	expect_refunded 7250
}

tamper_evident_log() {
	local log
	chapter "The log verifies, and fails after one byte is edited"
	echo '$ admin countersign-broker export > log.jsonl'
	admin countersign-broker export >log.jsonl
	step 0 'ok: ' operator countersign-verify log log.jsonl --key run/broker.pub
	log=$(<log.jsonl)
	[[ $log == *'"amount":6000'* ]] || fail "the log has no record of the 60.00 refund"
	printf '%s"amount":1000%s\n' "${log%%'"amount":6000'*}" "${log#*'"amount":6000'}" >edited.jsonl
	echo "In edited.jsonl, one record's 60.00 is now 10.00."
	step 1 'does not verify' operator countersign-verify log edited.jsonl --key run/broker.pub
}
