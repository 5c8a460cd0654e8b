# shellcheck shell=bash

# go_modules prints the folder of each Go module at or below the current one.
go_modules() {
	find . \( -name '.?*' -o -name testdata -o -name node_modules \) -prune -o -name go.mod -exec dirname {} \; | sort
}
