//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/test/testbed"
)

// wantSaid checks the effect and the message of a request that is done, at once and when it is asked for again.
func wantSaid(b *testbed.Bed, r testbed.Result, effect client.Effect, words string) {
	b.T.Helper()
	for _, answer := range []testbed.Result{r.Want(0), b.Request("status", r.ID).Want(0)} {
		if answer.Effect != effect || !strings.Contains(answer.Message, words) || strings.Contains(answer.Message, "read back") {
			b.T.Fatalf("want %s and %q, got %.600s", effect, words, answer.Stdout)
		}
	}
}

func TestAProgramsRunIsNeverConfirmedAndSaysHowItEnded(t *testing.T) {
	b := spawnBed(t, spawnGrant("sleep", "/bin/sleep", spawnFreely+"timeout = \"1s\"\n")+
		spawnGrant("sh", "/bin/sh", spawnFreely+"timeout = \"10m\"\nmax_output = 100\n")+fileGrant("fs.read", `resource = "*"`))
	wantSaid(b, spawnAsk(b, "--", "sh", "-c", ":"), client.Unconfirmed, "exited with 0")
	wantSaid(b, spawnAsk(b, "--", "sh", "-c", "exit 3"), client.Unconfirmed, "exited with 3")
	wantSaid(b, spawnAsk(b, "--", "sh", "-c", "kill -9 $$"), client.Unconfirmed, "ended by signal 9")
	wantSaid(b, spawnAsk(b, "--", "sleep", "600"), client.Unconfirmed, "killed at its timeout, and may have done part of its work")
	wantSaid(b, spawnAsk(b, "--", "sh", "-c", "printf %200s"), client.Unconfirmed, "exited with 0, and the middle of its output was cut")
	wantSaid(b, spawnAsk(b, "--", "sh", "-c", "yes"), client.Unconfirmed, "cut off for too much output")
	read := b.Request("fs.read", "--path", b.Write("ws/note", "text", testbed.Agent, 0o644))
	wantSaid(b, read, client.Confirmed, "it was read")

	answer := make(chan testbed.Result, 1)
	go func() { answer <- spawnAsk(b, "--", "sh", "-c", ":>up; sleep 600") }()
	b.Eventually("it runs", func() bool { return spawnMade(b, "up") })
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	wantSaid(b, <-answer, client.Unconfirmed, "stopped by the switch")
	for _, r := range b.Records(audit.Outcome) {
		if (r.Effect == string(client.Confirmed)) != (r.Request == read.ID) {
			t.Errorf("the log has %+v", r)
		}
	}
}

func nestedJSON(open, end string, depth int) string {
	return strings.Repeat(open, depth) + "1" + strings.Repeat(end, depth)
}

func toolText(text string) string {
	return fmt.Sprintf(`"result":{"content":[{"type":"text","text":%q}]}`, text)
}

func TestAToolsAnswerIsToldAsWhatItIs(t *testing.T) {
	b := shellPluginBed(t, pluginGrant("all", "support", "tool.call", "p/*", pluginOpen+"\nmax_result = 100"), map[string]string{
		"plain":  toolText("fine"),
		"fails":  `"result":{"isError":true,"content":[]}`,
		"errs":   `"error":{"code":1,"message":"no"}`,
		"larger": toolText(strings.Repeat("x", 200)),
	})
	b.pin(b.installShell("server.sh"))
	wantSaid(b.Bed, b.tool("plain", "{}"), client.Unconfirmed, "only its own word")
	wantSaid(b.Bed, b.tool("fails", "{}"), client.Unconfirmed, "with an error, and may still have done part")
	wantSaid(b.Bed, b.tool("errs", "{}"), client.Unconfirmed, "with an error, and may still have done part")
	wantSaid(b.Bed, b.tool("larger", "{}"), client.Unconfirmed, "its result is withheld")
}

func TestADeeplyNestedAnswerIsWithheldAndADefinitionIsNotPinned(t *testing.T) {
	answers := map[string]string{"shallow": `"result":{"structuredContent":` + nestedJSON("[", "]", 100) + "}", "brackets": toolText(strings.Repeat("[", 9999))}
	var deep []string
	for _, depth := range []int{600, 9990, 9999, 50_000} {
		for kind, value := range map[string]string{"lists": nestedJSON("[", "]", depth), "objects": nestedJSON(`{"a":`, "}", depth)} {
			name := fmt.Sprint(kind, depth)
			answers[name], answers["text-"+name] = `"result":{"structuredContent":`+value+"}", toolText(value)
			deep = append(deep, name, "text-"+name)
		}
	}
	b := shellPluginBed(t, pluginGrant("all", "support", "tool.call", "p/*", pluginOpen+"\ntrusted = \"a\""), answers)
	list, err := os.ReadFile(b.code + "/list")
	b.Must(err)
	for _, depth := range []int{600, 9990, 50_000} {
		b.put("list", `"result":{"tools":[{"name":"a","inputSchema":`+nestedJSON("[", "]", depth)+`}]}`)
		b.installShell("server.sh").Want(4, "invalid_plugin")
	}
	b.put("list", string(list))
	b.pin(b.installShell("server.sh"))
	for _, name := range deep {
		r := b.tool(name, "{}").Want(0, "withheld", "levels deep")
		if status := b.Request("status", r.ID).Want(0); len(status.Stdout) > 1024 {
			t.Errorf("%s: %.2000s", name, status.Stdout)
		}
	}
	b.tool("shallow", "{}").Want(0, nestedJSON("[", "]", 100))
	b.tool("brackets", "{}").Want(0, strings.Repeat("[", 9999))
	b.Run(testbed.Admin, "broker", "plugin", "list", "--json").Want(0, `"shallow"`)
	b.Run(testbed.Admin, "broker", "policy", "check", "--against-log").Want(0)
}

func TestALongArgumentMakesNoLongSummaryOrRefusal(t *testing.T) {
	b := shellPluginBed(t, pluginGrant("send", "support", "tool.call", "p/send", "destinations = \"to\"\napprovers = \"oncall\"")+"[[egress]]\nto = \"*\"\n",
		map[string]string{"send": toolText("sent")})
	b.pin(b.installShell("server.sh"))
	long := strings.Repeat("a", 50_000)
	for _, args := range []string{`{"` + long + `": 1}`, `{"t` + strings.Repeat("_", 400) + `o": 1}`, `{"to": "` + long + `,"}`} {
		if r := b.tool("send", args).Want(4); len(r.Message) > 300 {
			t.Errorf("a refusal has %d bytes", len(r.Message))
		}
	}
	var item struct{ Summary string }
	held := b.tool("send", `{"to": "`+long+`"}`).Want(5)
	b.Run(testbed.Operator, "approve", "show", held.ID, "--json").Want(0, long).Decode(&item)
	if !strings.Contains(item.Summary, "too long to show") || len(item.Summary) > 300 {
		t.Errorf("the summary is %.400s", item.Summary)
	}
}
