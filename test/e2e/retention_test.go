package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"countersign/pkg/audit"
	"countersign/test/testbed"
)

func stateFilesHolding(b *testbed.Bed, value string) (paths []string) {
	b.Must(filepath.WalkDir(b.State, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(value)) {
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func TestErasedArgumentsAreInNoFileAndTheLogVerifies(t *testing.T) {
	t.Parallel()
	const address, words, waiting = "private-buyer@customers.example", "words for one reader", "a reason that still waits"
	b := testbed.Start(t, strings.Replace(recoveryTexts, crashBuyer, "*@customers.example", 1))
	sent := b.Request("message.send", "--to", address, "--subject", "Order", "--body", strings.Repeat(words, 500)).Want(0)
	b.Request("message.send", "--to", address+".net", "--subject", "Order", "--body", words).Want(4)
	held := b.Refund("ch_1", "30.00", "--reason", waiting).Want(5)
	b.CodeFor(held.ID, "oncall")
	b.Stop(syscall.SIGKILL)
	if stateFilesHolding(b, address) == nil || stateFilesHolding(b, words) == nil {
		t.Fatal("the arguments were never stored, so this test shows nothing")
	}
	b.Write("state/.backup-interrupted", address, testbed.Broker, 0o600)

	b.Edit(b.Config, "", "retention = \"1s\"\n")
	b.Start()
	b.Eventually("no file holds the arguments", func() bool {
		return stateFilesHolding(b, address) == nil && stateFilesHolding(b, words) == nil
	})
	if log := b.BrokerLog(); strings.Contains(log, address) || len(b.Records(audit.Erase)) == 0 {
		t.Fatal("the broker's own log holds the address, or the erasure has no record")
	}
	b.Request("status", sent.ID).Want(0)

	// A request that waits keeps what it needs, and loses it when it ends.
	b.Eventually("the pending request is past retention", func() bool {
		erasures := b.Records(audit.Erase)
		return erasures[len(erasures)-1].Through >= b.Records(audit.Hold)[0].Seq
	})
	b.Run(testbed.Operator, "approve", "show", held.ID).Want(0, waiting)
	b.Request("cancel", held.ID)
	b.Eventually("no file holds the reason", func() bool { return stateFilesHolding(b, waiting) == nil })
	b.Export()
}
