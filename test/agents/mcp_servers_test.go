//go:build linux

package agents

import (
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"

	"countersign/test/testbed"
)

const byOncall = `approvers = ["oncall"]`

func mayInstall(name, keys string) string {
	return grant("install-"+name, "plugin.install", name, `dirs = "/**"; `+byOncall+"; "+keys)
}

// install has a plugin pinned, and returns what the approver saw.
func install(b *testbed.Bed, name string, args ...string) string {
	b.T.Helper()
	id := b.Request(append([]string{"plugin.install", "--name", name}, args...)...).Want(5).ID
	shown := b.Run(testbed.Operator, "approve", "show", id).Want(0).Stdout
	b.Approve(id).Want(0)
	return shown
}

func official(servers, name string, args ...string) []string {
	return append([]string{"--dir", servers, "--", "node", "node_modules/@modelcontextprotocol/server-" + name + "/dist/index.js"}, args...)
}

func store(b *testbed.Bed, name, value string) {
	set := b.Command(testbed.Broker, "broker", "secret", "set", name)
	set.Stdin = strings.NewReader(value)
	b.Finish(set).Want(0)
}

func TestFilesystemAndMemoryServersWorkAsTheirOwnTools(t *testing.T) {
	withServers(t, func(b *testbed.Bed, servers string) {
		b.AppendTo(b.Policy, mayInstall("files", "")+mayInstall("memory", "")+grant("write", "tool.call", "files/write_file", byOncall)+
			grant("read", "tool.call", "files/read_text_file", "read_only = true")+grant("list", "tool.call", "files/list_directory", "")+
			grant("memory", "tool.call", "memory/*", "")+toOther(grant("memory", "tool.call", "memory/*", "")))
		b.Start()
		clients := []*sdk{connect(t, b, "legacy", ""), connect(t, b, "auto", "")}
		for _, c := range clients {
			c.do("listTools", nil).has("plugin_install", "!files__")
		}
		install(b, "files", append([]string{"--workspace", "write"}, official(servers, "filesystem", "/workspace")...)...)
		for _, c := range clients {
			c.awaitChange()
			list := c.do("listTools", nil).has(`"files__write_file"`, "!files__move_file", "Read the complete contents", `"required":["path","content"]`, "outputSchema", "!destructiveHint")
			if !strings.Contains(list.find(`"files__read_text_file".*?"annotations":(.*?})`), "true") || strings.Contains(list.find(`"files__list_directory".*?"annotations":(.*?})`), "true") {
				t.Error("what is read-only does not come from the policy")
			}
		}
		b.Run(testbed.Agent, "request", "tools", "files").Want(0, "files/read_text_file (read-only, approval: never)", `"required":["path"]`)
		c := clients[1]

		c.send("callTool", use("files__write_file", `{"path": "/workspace/a", "content": "héllo"}`), true)
		id := b.NextHeld()
		b.Approve(id).Want(0)
		c.result().worked("Successfully wrote", id)
		if got, _ := os.ReadFile(b.Dir + "/ws/a"); string(got) != "héllo" || c.progress[0] != "request "+id+" is pending" {
			t.Fatalf("%q, after %q", got, c.progress)
		}
		id = c.call("files__write_file", `{"path": "/workspace/b", "content": ""}`).failed("pending", "request_wait").requestID()
		c.call("request_cancel", `{"id": "`+id+`"}`).worked("canceled")
		c.call("files__read_text_file", `{"path": "/workspace/a"}`).worked(`"content":[{"type":"text","text":"héllo"}]`, `"structuredContent":{"content":"héllo"}`)
		c.call("files__read_text_file", `{"path": "/etc/passwd"}`).failed("Access denied")
		c.call("files__read_text_file", `{"path": 7}`).failed("invalid_arguments", "/properties/path: type")
		c.call("files__write_file", `{"path": "/workspace/c"}`).failed("invalid_arguments", "missing properties")
		c.call("files__move_file", `{"source": "/workspace/a", "destination": "/workspace/c"}`).failed("no_grant")

		shown := install(b, "memory", append([]string{"--env", "MEMORY_FILE_PATH=/data/memory.jsonl"}, official(servers, "memory")...)...)
		answer{t, shown}.has("Data folder: /data", "Plain TCP: none")
		c.call("memory__create_entities", `{"entities": [{"name": "cart", "entityType": "project", "observations": []}]}`).worked()
		b.Stop(syscall.SIGKILL)
		b.Start()
		c.call("memory__read_graph", "{}").worked("cart")
		answer{t, b.Run(testbed.Agent2, "request", "tool.call", "--resource", "memory/read_graph").Want(0, "entities").Stdout}.has("!cart")
		b.Export()
	})
}

func TestEverythingServersResultsAndResourcesArriveWhole(t *testing.T) {
	withServers(t, func(b *testbed.Bed, servers string) {
		const documents = "all/demo://resource/static/document/"
		b.AppendTo(b.Policy, "[secret.api]\nplugins = \"all\"\nenv = \"API_KEY\"\n"+grant("key", "secret.use", "api", "")+mayInstall("all", "")+
			grant("private", "tool.call", "all/get-structured-content", `args.location = "Chicago"; sensitive = "conditions"`)+
			grant("all", "tool.call", "all/*", `timeout = "2m"`)+grant("list", "resource.read", "all", "")+grant("read", "resource.read", documents+"**", `except = "**/features.md"`))
		store(b, "api", realKey)
		b.Start()
		install(b, "all", official(servers, "everything")...)
		c := connect(t, b, "auto", "")
		c.do("listTools", nil).has("all__get-tiny-image")

		c.call("all__get-tiny-image", "{}").worked().find(`"type":"text".*"type":"image".*"type":"text"`)
		c.call("all__get-annotated-message", `{"messageType": "error"}`).worked(`"priority":1`)
		c.call("all__get-resource-links", `{"count": 2}`).worked(`"type":"resource_link"`)
		c.call("all__get-env", "{}").worked("[secret api]", "!"+realKey)
		c.call("all__get-structured-content", `{"location": "New York"}`).worked(`"conditions":"Cloudy"`, `\"conditions\":\"Cloudy\"`)
		c.call("all__get-structured-content", `{"location": "Chicago"}`).worked(`"conditions":"hdl_`, "!drizzle")
		c.call("tool_call", `{"resource": "all/get-tiny-image"}`).worked(`!\"image`).find(`"content":\[.*\{"type":"image"`)

		c.do("listResources", nil).has("demo://resource/static/document/architecture.md", "!features.md")
		c.do("listResourceTemplates", nil).has("!dynamic")
		read := func(name string) answer {
			return c.do("readResource", object{"uri": strings.TrimPrefix(documents, "all/") + name})
		}
		read("architecture.md").has(`"mimeType":"text/markdown"`, "# ")
		read("features.md").has("error: ", "no_grant")
		read("../../dynamic/text/1").has("error: ", "invalid_url")
		for _, respelt := range []string{"%2e%2e/x", "%66eatures.md", "features.md#", "features.md?"} {
			read(respelt).has("error: ", "invalid_url")
		}

		// The client would give up after a minute.
		c.send("callTool", use("all__trigger-long-running-operation", `{"duration": 62, "steps": 1}`), true)
		id := c.result().worked(`\"status\":\"running\"`).requestID()
		if len(c.progress) < 3 || !strings.Contains(c.progress[0], id) {
			t.Fatal(c.progress)
		}
		c.call("request_wait", `{"id": "`+id+`"}`).worked("Long running operation completed")
	})
}

// shopDatabase returns the URL of a real PostgreSQL database that has one order.
func shopDatabase(b *testbed.Bed) *url.URL {
	address, err := b.Postgres().Database()
	b.Must(err)
	db, err := sql.Open("pgx", address)
	b.Must(err)
	defer db.Close()
	_, err = db.Exec(`CREATE TABLE orders AS SELECT 1001 AS id, 'mug' AS item`)
	b.Must(err)
	u, err := url.Parse(address)
	b.Must(err)
	return u
}

func TestServersReachADatabaseAndAWebAPIOnlyAsGranted(t *testing.T) {
	withServers(t, func(b *testbed.Bed, servers string) {
		api := internet(t, b, "forge.example")
		api.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"name": "fix", "commit": {"id": "abc", "web_url": "x"}, "message": "made"}`)
		})
		b.NameAddress(publicAddress, "forge.example\n127.0.0.1 db.internal")
		db := shopDatabase(b)
		db.Host = "db.internal:" + db.Port()
		b.AppendTo(b.Policy, "[secret.api]\norigins = \"https://forge.example\"\nenv = \"GITLAB_PERSONAL_ACCESS_TOKEN\"\n"+grant("key", "secret.use", "api", "")+
			mayInstall("db", fmt.Sprintf("connect = %q", db.Host))+mayInstall("cut", "")+mayInstall("forge", "network = true")+
			grant("tools", "tool.call", "*/*", "")+grant("resources", "resource.read", "db**", "")+grant("more", "resource.read", "forge/**", "")+
			grant("api", "net.connect", "https://forge.example/api/v4/projects/1/**", `methods = ["POST"]`))
		store(b, "api", realKey)
		b.Start()
		c := connect(t, b, "auto", "")

		answer{t, install(b, "db", official(servers, "postgres", db.String())...)}.has("Plain TCP: " + db.Host)
		install(b, "cut", official(servers, "postgres", db.String())...)
		c.call("db__query", `{"sql": "SELECT item FROM orders"}`).worked("mug")
		c.call("cut__query", `{"sql": "SELECT item FROM orders"}`).failed("!mug")
		c.do("readResource", object{"uri": c.do("listResources", nil).find(`"(postgres://[^"]*)"`)}).has("item")

		answer{t, install(b, "forge", append([]string{"--env", "GITLAB_API_URL=https://forge.example/api/v4"}, official(servers, "gitlab")...)...)}.has("Network: the proxy")
		c.do("readResource", object{"uri": c.do("listResources", nil).find(`"(plugin:db/postgres://[^"]*)"`)}).has("item")
		c.call("forge__create_branch", `{"project_id": "2", "branch": "fix", "ref": "main"}`).failed("Forbidden")
		api.got(t)
		c.call("forge__create_branch", `{"project_id": "1", "branch": "fix", "ref": "main"}`).worked("abc")
		if got := api.take(); len(got) != 1 || got[0].Header.Get("Authorization") != "Bearer "+realKey {
			t.Fatal(got)
		}

		b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
		c.call("db__query", `{"sql": "SELECT 1"}`).failed("killed")
		b.Eventually("no plugin or its workers are left", func() bool {
			return testbed.Descendant(fmt.Sprint(b.PID()), "node") == "" && !strings.Contains(fmt.Sprint(b.Children()), "egress")
		})
	})
}
