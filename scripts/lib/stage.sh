# shellcheck shell=bash
# A throwaway installation in a temporary folder, $stage, which is gone when the script exits.
# As root, the broker, the agent and the operator each have an account; otherwise all share the caller's.

stage=
servers=()
phone_number=+15555550100
if ((EUID == 0)); then
	boundary=true broker_uid=61001 agent_uid=61002 operator_uid=61003 gateway_uid=61008
else
	boundary=false broker_uid=$EUID agent_uid=$EUID operator_uid=$EUID gateway_uid=$EUID
fi

fail() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

# open_stage makes the folder, builds the programs into it, and enters it.
# COUNTERSIGN_BIN may name a folder that already holds them, as go build names them.
open_stage() {
	local program
	if $boundary && ! PATH=$PATH:/usr/sbin:/sbin chroot --userspec=61002:61002 --skip-chdir / true; then
		fail "cannot change accounts here, which takes GNU chroot; run this without root"
	fi
	umask 022
	trap close_stage EXIT
	trap 'exit 1' HUP INT PIPE TERM
	# TMPDIR may be closed to other accounts, or too long for a socket.
	stage=$(mktemp -d /tmp/countersign-XXXXXX)
	chmod 755 "$stage"
	mkdir "$stage/bin" "$stage/etc" "$stage/state"
	chown "$broker_uid" "$stage/state"
	if $boundary; then chgrp "$broker_uid" "$stage/state"; fi
	if [[ -n ${COUNTERSIGN_BIN-} ]]; then
		for program in "$COUNTERSIGN_BIN"/*; do
			cp "$program" "$stage/bin/countersign-${program##*/}"
		done
	else
		echo "Building the programs; the first time takes a few minutes."
		scripts/build --simulator "$stage/bin"
	fi
	cp policy.toml "$stage/etc/policy.toml"
	cd "$stage" || exit
	echo "Working in $stage, which is removed at the end."
	if $boundary; then
		echo "Separate accounts: the broker is uid $broker_uid, the agent $agent_uid, the operator $operator_uid."
	else
		edit_policy '"61002"' "\"$agent_uid\""
		edit_policy '"61003"' "\"$operator_uid\""
		echo "Not root, so this uses single_account: there is NO BOUNDARY between the agent and the broker's secrets."
	fi
}

close_stage() {
	local pid
	trap '' HUP INT PIPE TERM
	for pid in ${servers[@]+"${servers[@]}"}; do
		kill "$pid" 2>/dev/null || true
		wait "$pid" 2>/dev/null || true
	done
	rm -rf "$stage"
}

# edit_policy FROM TO changes the stage's copy of the policy.
edit_policy() {
	local text
	text=$(<"$stage/etc/policy.toml")
	[[ $text == *"$1"* ]] || fail "policy.toml no longer holds $1, which this script relies on"
	printf '%s\n' "${text%%"$1"*}$2${text#*"$1"}" >"$stage/etc/policy.toml"
}

# write_secret NAME VALUE keeps the value out of any command line.
write_secret() {
	(umask 077 && printf '%s\n' "$2" >"$stage/etc/$1")
	chown "$broker_uid" "$stage/etc/$1"
}

# write_config ACCOUNT_SID VERIFY_SERVICE FROM TWILIO_URL STRIPE_URL; the last three may be empty.
write_config() {
	{
		printf 'state_dir = "%s/state"\npublic_dir = "%s/run"\n' "$stage" "$stage"
		$boundary || echo 'single_account = true'
		printf '\n[twilio]\naccount_sid = "%s"\nauth_token = "file:twilio-token"\nverify_service = "%s"\n' "$1" "$2"
		[[ -z $3 ]] || printf 'from = "%s"\n' "$3"
		[[ -z $4 ]] || printf 'base_url = "%s"\n' "$4"
		printf '\n[stripe]\nkey = "file:stripe-key"\n'
		[[ -z $5 ]] || printf 'base_url = "%s"\n' "$5"
	} >"$stage/etc/broker.toml"
}

# eventually WHAT COMMAND... retries a command for up to a minute.
eventually() {
	local deadline=$((SECONDS + 60))
	until "${@:2}"; do
		((SECONDS < deadline)) || fail "timed out waiting until $1"
		sleep 0.1
	done
}

# start_server NAME READY ARG... starts one of our programs, and waits for READY in its output, NAME.log.
start_server() {
	local command=("$stage/bin/countersign-$1" "${@:3}")
	if [[ $1 == gateway ]] && $boundary; then # The broker changes to its own account by itself.
		command=(chroot --userspec="$gateway_uid:$gateway_uid" --groups= --skip-chdir / "${command[@]}")
	fi
	: >"$stage/$1.log"
	env -i PATH=/usr/bin:/bin:/usr/sbin:/sbin COUNTERSIGN_DIR="$stage/run" "${command[@]}" </dev/null >>"$stage/$1.log" 2>&1 &
	echo "$!" >"$stage/$1.pid"
	servers=("$!" ${servers[@]+"${servers[@]}"}) # The last to start is the first to stop.
	eventually "the $1 starts" server_ready "$1" "$2" "$!"
}

server_ready() {
	kill -0 "$3" 2>/dev/null || fail "the $1 did not start: $(<"$stage/$1.log")"
	[[ $(<"$stage/$1.log") == *"$2"* ]]
}

start_broker() {
	start_server broker '"msg":"ready"' serve --config "$stage/etc/broker.toml"
}

# add_gateway serves the page on a free port of localhost, and lets oncall use a passkey.
add_gateway() {
	local address broker
	start_server gateway '"msg":"ready"' --listen 127.0.0.1:0
	address=$(field listen "$(<"$stage/gateway.log")")
	printf '\n[gateway]\naccount = "%s"\nurl = "http://localhost:%s"\n' "$gateway_uid" "${address##*:}" >>"$stage/etc/broker.toml"
	broker=$(<"$stage/broker.pid")
	kill "$broker"
	wait "$broker"
	start_broker
	edit_policy '[approver.oncall]' $'[approver.oncall]\nmethods = ["passkey", "code"]'
	admin countersign-broker policy apply --by admin >/dev/null
}

# start_simulator [FLAG...] starts the simulated providers on free ports, and points the config at them.
# shellcheck disable=SC2120 # Most callers have no flag.
start_simulator() {
	local ready
	start_server simulator '}' serve --twilio 127.0.0.1:0 --stripe 127.0.0.1:0 --smtp 127.0.0.1:0 --smtp-ca "$stage/etc/smtp-ca.pem" "$@"
	ready=$(<"$stage/simulator.log")
	simulator_url=$(field twilio_url "$ready")
	write_secret twilio-token "$(field twilio_auth_token "$ready")"
	write_secret stripe-key "$(field stripe_key "$ready")"
	write_config "$(field twilio_account_sid "$ready")" "$(field twilio_verify_service "$ready")" \
		"$(field twilio_from "$ready")" "$simulator_url" "$(field stripe_url "$ready")"
}

# add_smtp adds the simulated mail server to the config.
add_smtp() {
	local ready
	ready=$(<"$stage/simulator.log")
	write_secret smtp-password "$(field smtp_password "$ready")"
	printf '\n[smtp]\naddress = "%s"\nusername = "%s"\npassword = "file:smtp-password"\nfrom = "support@shop.example"\nca_file = "smtp-ca.pem"\n' \
		"$(field smtp_addr "$ready")" "$(field smtp_user "$ready")" >>"$stage/etc/broker.toml"
}

# field NAME JSON prints the first string of that name in compact JSON.
field() {
	local pattern="\"$1\":\"([^\"]*)\""
	[[ $2 =~ $pattern ]] || fail "no $1 in $2"
	printf '%s\n' "${BASH_REMATCH[1]}"
}

# as_account UID COMMAND... runs a command with a bare environment. It gives
# broker and kill the stage's config, since their default may be a real installation's.
as_account() {
	local uid=$1
	shift
	case ${1-} in
	countersign-broker | countersign-kill) set -- "$1" --config "$stage/etc/broker.toml" "${@:2}" ;;
	esac
	if ((uid != EUID)); then
		set -- chroot --userspec="$uid:$uid" --groups= --skip-chdir / "$@"
	fi
	env -i PATH="$stage/bin:/usr/bin:/bin:/usr/sbin:/sbin" TERM="${TERM-dumb}" COUNTERSIGN_DIR="$stage/run" "$@"
}

agent() { as_account "$agent_uid" "$@"; }
operator() { as_account "$operator_uid" "$@"; }
admin() { as_account "$EUID" "$@"; }
phone() { "$stage/bin/countersign-simulator" phone "$phone_number" --url "$simulator_url" "$@"; }
received() { "$stage/bin/countersign-simulator" received --url "$simulator_url" "$@"; }
