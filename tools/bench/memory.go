package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"countersign/internal/text/display"
	"countersign/internal/worker"
	"countersign/test/testbed"
)

const idleFor = 6 * time.Second

// measureMemory adds up the memory of the broker and its workers: once it has started,
// and once it is idle again after a job for each kind of worker that a typical installation has.
func measureMemory(t testbed.T, _ int) []figure {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	t.Cleanup(site.Close)
	b := testbed.New(t, testbed.People+testbed.Refunds+typicalGrants(site.URL))
	root := b.Mkdir("ws", testbed.Broker, 0o755)
	b.Edit(b.Policy, "[subject.support]\n", fmt.Sprintf("[workspace.main]\nroot = %q\n[subject.support]\nworkspace = \"main\"\n", root))
	b.Write("etc/orders.jsonl", `{"id": "1", "total": "80.00"}`, testbed.Broker, 0o600)
	b.Start()
	time.Sleep(idleFor)
	figures := memoryOf(b, "just started")

	b.Approve(b.Refund("ch_1", "30.00").Want(5).ID).Want(0)
	b.Request("message.send", "--to", "buyer@customers.example", "--subject", "Hello", "--body", "Hello").Want(0)
	b.Request("message.send", "--to", "+15555550142", "--body", "Hello").Want(0)
	b.Request("net.connect", "--url", site.URL+"/page").Want(0)
	b.Request("record.read", "--resource", "order/1").Want(0)
	b.Request("fs.write", "--path", "file", "--content", "new").Want(0)
	time.Sleep(idleFor)
	for _, kind := range []worker.Kind{worker.Stripe, worker.Codes, worker.Email, worker.SMS, worker.Egress, worker.Records, worker.Workspace} {
		b.Worker(kind) // It fails if the figures would leave one out.
	}
	return append(figures, memoryOf(b, "idle after use")...)
}

// typicalGrants lets support send messages, fetch from a site, read records and write files, all unattended.
func typicalGrants(site string) string {
	return `[records.order]
source = "orders.jsonl"
key = "id"
[[egress]]
to = ["buyer@customers.example", "+15555550142"]
` + grant("message.send", `resource = "*"`) +
		grant("net.connect", fmt.Sprintf("resource = %q", site+"/*")) +
		grant("record.read", `resource = "order/*"`) +
		grant("fs.write", `resource = "*"`)
}

// memoryOf sums over the broker and its children. They all run one program, whose pages the sum of RSS counts
// once for each process. PSS divides a shared page among its users, so its sum is the memory in use, and has the target.
func memoryOf(b *testbed.Bed, when string) []figure {
	pids := []int{b.PID()}
	for _, child := range b.Children() {
		pids = append(pids, child.PID)
	}
	var pss, rss float64
	for _, pid := range pids {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		b.Must(err)
		pss += fieldMB(string(rollup), "Pss")
		rss += fieldMB(string(rollup), "Rss")
	}
	name := fmt.Sprintf("broker and %s, %s", display.Count(len(pids)-1, "worker"), when)
	return []figure{
		{Name: name + ", PSS", Value: pss, Unit: "MB", Target: 80},
		{Name: name + ", RSS", Value: rss, Unit: "MB"},
	}
}

// peakMB returns the most that a process has had resident, or 0 if it has exited.
func peakMB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return fieldMB(string(status), "VmHWM")
}

// fieldMB reads a size from the text of a file in /proc, which gives it in KiB. It returns 0 if there is none.
func fieldMB(text, name string) float64 {
	_, value, _ := strings.Cut(text, "\n"+name+":")
	var kiB float64
	_, _ = fmt.Sscan(value, &kiB)
	return kiB * 1024 / 1e6
}
