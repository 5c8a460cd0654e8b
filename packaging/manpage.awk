# Turns one command's --help into its part of a manual page. The variable sub_command is empty for the program itself.

function escape(text) {
	gsub(/\\/, "\\e", text)
	gsub(/-/, "\\-", text)
	gsub(/'/, "\\(aq", text)
	return "\\&" text
}

function fill() {
	if (literal) print ".fi\n.RE"
	literal = 0
}

NR == 1 { print sub_command == "" ? ".SH DESCRIPTION" : ".SS \"" escape(sub_command) "\"" }
/^Use ".*" for more information/ { next }
/^$/ { fill(); gap = 1; next }

/^(Usage|Aliases|Examples|Available Commands|Flags|Global Flags):$/ {
	part = $0
	if (part != "Global Flags:") print ".PP\n.B " $0
	gap = 0
	next
}

# The program's own part lists these.
part == "Global Flags:" || part == "Flags:" && /^ +-h, --help/ && sub_command != "" { next }

part ~ /Flags|Commands/ && match($0, /[^ ]  +/) {
	term = substr($0, 1, RSTART)
	sub(/^ +/, "", term)
	print ".TP\n\\fB" escape(term) "\\fR\n" escape(substr($0, RSTART + RLENGTH))
	next
}

gap { print ".PP"; gap = 0 }
/^ / && !literal { print ".RS 2\n.nf"; literal = 1 }
!/^ / { fill() }
{ print escape($0) }
END { fill() }
