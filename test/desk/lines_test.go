//go:build linux

package desk

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

const chat = `[service.chat]
url = %q
tool.channels.request = "GET /channels"
tool.notes.request = "GET /notes"
tool.post = { request = "POST /post", args = { channel = "string", body = "string", topic = "string?" } }

[[tools]]
subject = "support"
purpose = "remediation"
plugin = "chat"
approvers = ["oncall"]
read.channels = { trusted = "." }
read.notes = { private = true }
act.post = { kind = "send", channel = "channels", body = "text", calls_per_run = 4 }
`

func startChat(t *testing.T) (*testbed.Bed, *api) {
	t.Parallel()
	a := newAPI(t)
	a.on("GET /channels", says(200, `["partners"]`))
	return testbed.Start(t, inRuns+fmt.Sprintf(chat, a.URL)), a
}

func (a agent) post(channel, body string) testbed.Result {
	return a.call("chat/post", fmt.Sprintf(`{"channel": %q, "body": %q}`, channel, body))
}

func posted(channel, body string) string {
	return fmt.Sprintf(`POST /post {"body":%q,"channel":%q}`, body, channel)
}

func TestPrivateReadMarksOnlyItsOwnRunAndOutlastsACrash(t *testing.T) {
	b, a := startChat(t)
	reader, neighbour := startRun(b, "Post the news to support"), startRun(b, "Post the news to support")
	for _, run := range []agent{reader, neighbour} {
		run.call("chat/channels", "{}").Want(0)
	}
	reader.post("partners", "one").Want(0)
	reader.call("chat/notes", "{}").Want(0)
	b.Stop(syscall.SIGKILL)
	b.Start()

	held := reader.post("partners", "two").Want(5)
	b.Run(testbed.Operator, "approve", "show", held.ID).Want(0, "partners (this run has read something private")
	reader.post("support", "three").Want(0)
	neighbour.post("partners", "four").Want(0)
	a.got("GET /channels", "GET /channels", posted("partners", "one"), "GET /notes", posted("support", "three"), posted("partners", "four"))

	b.Approve(held.ID)
	reader("wait", held.ID).Want(0)
	reader.post("partners", "five").Want(5)
	a.got(posted("partners", "two"))
}

func TestApprovedValueIsTrustedOnlyInItsRunAndLiftsNoLimit(t *testing.T) {
	b, a := startChat(t)
	run := startRun(b, "Post the news")
	denied := run.post("sales", "no").Want(5)
	b.Run(testbed.Operator, "approve", "deny", denied.ID, "--denied-by", "oncall").Want(0)
	run("cancel", run.post("sales", "still no").Want(5).ID)

	held := run.post("board", "one").Want(5)
	b.Approve(held.ID)
	run("wait", held.ID).Want(0)
	b.Stop(syscall.SIGKILL)
	b.Start()
	run.post("board", "two").Want(0)
	run.call("chat/post", `{"channel": "board", "body": "x", "topic": "board"}`).Want(5)
	startRun(b, "Post the news").post("board", "elsewhere").Want(5)
	run.post("board", "three").Want(0)
	run.post("board", "four").Want(0)
	run.post("board", "five").Want(4, "over_count")
	a.got(posted("board", "one"), posted("board", "two"), posted("board", "three"), posted("board", "four"))
}

func TestLauncherGivesKindsAndValuesAsData(t *testing.T) {
	b, a := startChat(t)
	startRun(b, "Post the news to support", "--allow", "none").post("support", "one").Want(5)
	startRun(b, "Post the news to support", "--allow", "").post("support", "no repeat of that").Want(5)
	startRun(b, "Was steht an?", "--value", "channel=board").post("board", "two").Want(5)
	startRun(b, "Was steht an?", "--allow", "Send, share", "--value", "topic=board").post("board", "three").Want(5)
	run := startRun(b, "Was steht an?", "--allow", "Send, share", "--value", "channel=board")
	run.call("chat/notes", "{}").Want(0)
	run.post("board", "four").Want(0)
	a.got("GET /notes", posted("board", "four"))

	start := []string{"run", "start", "--subject", "support", "--purpose", "remediation", "--task", "x"}
	b.Run(testbed.Admin, "broker", append(start, "--allow", "mail")...).Want(2, "send, share")
	b.Run(testbed.Admin, "broker", append(start, "--value", "board")...).Want(2, "names its argument")
	b.Run(testbed.Admin, "broker", append(start, "--value", "channel=the-personal-value")...).Want(0)
	has(t, b.Run(testbed.Admin, "broker", "export").Want(0).Stdout, `"share"`, "!the-personal-value")
}

func TestRequiredValueCannotBeBlankAndAnOptionalOneCan(t *testing.T) {
	b, a := startChat(t)
	run := startRun(b, "Post the news to support")
	run.call("chat/post", `{"channel": "", "body": "one"}`).Want(5)
	run.call("chat/post", `{"channel": "support", "body": "two", "topic": ""}`).Want(0)
	if seen, _ := a.take(); len(seen) != 1 || !strings.Contains(seen[0], "two") {
		t.Fatalf("the server got %q", seen)
	}
}

func TestExplainSaysWhereEachValueTracesTo(t *testing.T) {
	b, a := startChat(t)
	explain := func(flags ...string) testbed.Result {
		call := []string{"tool.call", "--resource", "chat/post", "--args", `{"channel": "partners", "body": "See wiki.example"}`}
		return b.Run(testbed.Admin, "broker", append(append([]string{"policy", "explain", "--subject", "support"}, flags...), call...)...)
	}
	explain().Want(0, "allow", "were not traced")
	explain("--task", "Read wiki.example").Want(0, "need approval", "body: wiki.example, from the task", "does not trace: channel: partners", "does not ask to send")
	explain("--task", "Read wiki.example", "--allow", "send", "--value", "channel=partners").Want(0, "allow (allowed)", "from the launcher")

	token := strings.TrimSpace(b.Run(testbed.Admin, "broker", "run", "start", "--subject", "support", "--purpose", "remediation", "--task", "Post wiki.example").Want(0).Stdout)
	read := b.Command(testbed.Agent, "request", "tool.call", "--resource", "chat/channels")
	read.Env = append(read.Env, "COUNTERSIGN_RUN="+token)
	b.Finish(read).Want(0)
	explain("--run", token).Want(0, "allow (allowed)", "channel: partners, from a trusted field of chat/channels")
	b.Run(testbed.Admin, "broker", "run", "end", token).Want(0)
	if r := explain("--run", token); r.Exit == 0 || !strings.Contains(r.Stderr, "give --task") {
		t.Fatal(r)
	}
	a.got("GET /channels")
}

func TestObservedSubjectUsesAServicesSecretOnlyIfItHasAGrantThere(t *testing.T) {
	observed := strings.ReplaceAll(testbed.People, "purpose = \"remediation\"\n", "purpose = \"remediation\"\nobserve_until = 2999-01-01\n")
	b, a, support := startDesk(t, observed+grant("tool.call", "desk/order"))
	support.call("desk/search", `{"q": "mugs"}`).Want(0)
	support.call("desk/pay", `{"amount": "5.00"}`).Want(4, "no_grant")
	b.Run(testbed.Agent2, "request", "tool.call", "--resource", "desk/search", "--args", `{"q": "cups"}`).Want(4)
	a.got("GET /api/orders?limit=2&q=mugs")
}
