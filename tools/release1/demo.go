package main

import (
	"os"
	"path/filepath"
	"syscall"

	"countersign/test/release"
	"countersign/test/testbed"
)

// storeDemoLedger stores the ledger that scripts/demo --upgraded starts from. Its policy is release 1's
// policy.toml, which names no path, and its clock is the real one, so it holds only finished requests.
func storeDemoLedger(t testbed.T, source string) {
	policy, err := os.ReadFile(filepath.Join(source, "policy.toml"))
	must(t, err)
	b := testbed.Start(t, string(policy))
	b.Refund("ch_2", "10.00", "--key", "ticket-1").Want(0)
	b.Approve(b.Refund("ch_2", "40.00", "--key", "ticket-2").Want(5).ID).Want(0)
	b.Stop(syscall.SIGTERM)

	out := folder{t, release.Path(t, "demo")}
	out.copy("log.jsonl", b.Export())
	for _, name := range []string{"ledger.db", "signing.key"} {
		out.copy("state/"+name, filepath.Join(b.State, name))
	}
}
