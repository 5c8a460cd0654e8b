# shellcheck shell=bash
# Shows a story's commands as they run, and stops at the first that does not do what the story says.

chapters=0

chapter() {
	chapters=$((chapters + 1))
	printf '\n== %d. %s\n' "$chapters" "$*"
}

# step EXIT TEXT COMMAND... wants that exit code, and TEXT in what is printed, which it leaves in $output.
step() {
	local want=$1 text=$2 got=0 word shown=
	shift 2
	for word in "$@"; do
		if [[ $word == *' '* ]]; then word="'$word'"; fi
		shown+=" $word"
	done
	printf '$%s\n' "$shown"
	output=$("$@" </dev/null 2>&1) || got=$?
	printf '%s\n' "$output"
	((got == 0)) || echo "[exit $got]"
	((got == want)) || fail "that should have exited $want"
	[[ $output == *"$text"* ]] || fail "that should have said: $text"
}
