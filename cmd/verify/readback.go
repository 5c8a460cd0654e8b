package main

import (
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
)

// overstated reports whether a record says confirmed of something that nobody read back.
func overstated(r *audit.Record) bool {
	spec, _ := action.Lookup(r.Action)
	return r.Effect == string(client.Confirmed) && spec.NoReadBack && r.Detail["service"] == ""
}

// corrected returns a record as it should be counted and summarized.
func corrected(r audit.Record) audit.Record {
	// guard "report: only a read-back counts as confirmed"
	if overstated(&r) {
		r.Effect = string(client.Unconfirmed)
	}
	return r
}
