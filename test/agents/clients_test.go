//go:build linux

package agents

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"countersign/test/testbed"
)

// publicAddress is given to the loopback interface of an isolated test, so that the broker takes the test's servers for public ones.
const publicAddress = "11.0.0.1"

// internet returns a site that has all of these names, in a test that is Isolated.
func internet(t *testing.T, b *testbed.Bed, names ...string) *site {
	b.NameAddress(publicAddress, names...)
	s := unstartedSite(t)
	listener, err := net.Listen("tcp", publicAddress+":443")
	b.Must(err)
	s.Listener = listener
	s.StartTLS()
	return s
}

// installed shows a folder of this machine, read-only, where every account can reach it, in a test that is Isolated.
func installed(b *testbed.Bed, name, source string) string {
	if _, err := os.Stat("/mnt/installed"); err != nil {
		b.Must(unix.Mount("", "/mnt", "tmpfs", 0, "mode=755"))
	}
	at := "/mnt/installed/" + name
	b.Must(os.MkdirAll(at, 0o755))
	b.Must(unix.Mount(source, at, "", unix.MS_BIND, ""))
	b.Must(unix.Mount("", at, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	return at
}

// toolchain installs the prefix of a program on this test's PATH, and returns its folder of programs.
func toolchain(t *testing.T, b *testbed.Bed, name string) string {
	program, err := exec.LookPath(name)
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		t.Skip(err)
	}
	return installed(b, name, filepath.Dir(filepath.Dir(program))) + "/bin"
}

func needRecentNode(t *testing.T) {
	if exec.Command("node", "--use-env-proxy", "--eval", "").Run() != nil {
		t.Skip("it needs Node 22.21 or later, with npm, on the PATH")
	}
}

func serveModule(b *testbed.Bed, s *site) {
	const dir = "modules/shop.example/tax@v1.0.0/"
	b.Write(dir+"go.mod", "module shop.example/tax\n", testbed.Admin, 0o644)
	b.Write(dir+"tax.go", "package tax\nconst Greeting = `hello go`\n", testbed.Admin, 0o644)
	shell(b, "modules", `to=../served/shop.example/tax/@v; mkdir -p $to; python3 -c "
import sys, zipfile
with zipfile.ZipFile(sys.argv[1], 'w') as z: [z.write(f) for f in sys.argv[2:]]" $to/v1.0.0.zip shop.example/*/*
		cp shop.example/*/go.mod $to/v1.0.0.mod; echo '{"Version": "v1.0.0"}' > $to/v1.0.0.info; echo v1.0.0 > $to/list`)
	s.Handle("/shop.example/", http.FileServer(http.Dir(b.Dir+"/served")))
}

func TestCommonClientsWorkUnchanged(t *testing.T) {
	t.Parallel()
	needRecentNode(t)
	testbed.Isolated(t, func() {
		const origin = "https://files.example"
		b := newBed(t, testbed.People+grant("all", "net.connect", origin+"/**", `methods = ["GET", "FETCH"]`))
		s := internet(t, b, "files.example")
		s.HandleFunc("/hello/{who}", func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprintln(w, "hello", r.PathValue("who")) })
		newForge(b, s, "", "", map[string]string{"README.md": "hello git\n"})
		servePackage(b, s, "", origin)
		serveModule(b, s)
		path := "PATH=" + toolchain(t, b, "node") + ":" + toolchain(t, b, "go") + ":/usr/bin:/bin"
		b.Start()

		for want, script := range map[string]string{
			"hello curl": "curl -fsS $O/hello/curl",
			"hello git":  "git clone -q $O/shop/cart.git; cat cart/README.md",
			"hello node": `node -e 'fetch(process.env.O + "/hello/node").then(r => r.text()).then(console.log)'`,
			"hello http": `node -e 'require("https").get(process.env.O + "/hello/http", r => r.pipe(process.stdout))'`,
			"rate: 20":   `npm install --registry $O @shop/tax; node -p 'require("@shop/tax")'`,
			"hello go":   "go mod init client; GOPROXY=$O GOSUMDB=off go get shop.example/tax@v1.0.0; cat ~/go/pkg/mod/shop.example/tax*/tax.go",
			"hello python": `python3 -c 'import os, ssl, urllib.request as u
strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(os.environ["O"] + "/hello/python", context=strict).read())'`,
		} {
			cmd := atHome(b, testbed.Agent, "run", "--env", "O="+origin, "--", "sh", "-ec", script)
			cmd.Env = append(cmd.Env, path, "HTTPS_PROXY=http://stale.example", "NO_PROXY=*")
			if r := b.Finish(cmd); r.Exit != 0 || !strings.Contains(r.Stdout, want) {
				t.Errorf("%s: exit %d\n%s%s", script, r.Exit, r.Stdout, r.Stderr)
			}
		}
	})
}

// Both are run twice, and the second time must come from the cache.
func TestBuildsPassSpawnedAndConfined(t *testing.T) {
	t.Parallel()
	needRecentNode(t)
	testbed.Isolated(t, func() {
		b := newBed(t, "")
		node, golang := toolchain(t, b, "node"), toolchain(t, b, "go")
		path := "PATH=" + node + ":" + golang + ":/usr/bin:/bin"
		keys := fmt.Sprintf(`args = "**"; mounts = [%q, %q]; environment = [%q, "GREETING=hello"]; timeout = "10m"; max_cpu = "10m"`, filepath.Dir(node), filepath.Dir(golang), path)
		ws := b.Mkdir("ws", testbed.Broker, 0o755)
		b.Edit(b.Policy, "", testbed.PeopleWithKey("[subject.support]", `workspace = "main"`)+fmt.Sprintf("[workspace.main]\nroot = %q\n", ws)+grant("build", "process.spawn", "**", keys))
		for name, content := range map[string]string{
			"go.mod":       "module small\n",
			"a_test.go":    "package small\nimport (\"testing\"; _ \"encoding/json\")\nfunc TestA(t *testing.T) {}\n",
			"package.json": `{"scripts": {"test": "node test.js"}}`,
			"test.js":      `process.send ? console.log("forked", process.env.GREETING) : require("child_process").fork(__filename)`,
		} {
			b.Write("ws/"+name, content, testbed.Broker, 0o644)
		}
		b.Start()

		spawn := func(key string, argv ...string) testbed.Result {
			return b.Request(append([]string{"process.spawn", "--key", key, "--wait", "10m", "--"}, argv...)...)
		}
		spawn("npm", node+"/npm", "test").Want(0, "forked hello")
		spawn("go", golang+"/go", "test", ".").Want(0, `ok  \tsmall`)
		spawn("again", golang+"/go", "test", ".").Want(0, "(cached)")
		for _, want := range []string{"ok  \tsmall", "(cached)"} {
			cmd := atHome(b, testbed.Agent, "run", "--", "sh", "-ec", "npm test; go test .; head -c 100M /dev/zero > /tmp/large")
			cmd.Env = append(cmd.Env, path)
			b.Finish(cmd).Want(0, "forked", want)
		}
		if left, _ := os.ReadDir(b.State + "/sandboxes/tmp"); len(left) > 0 {
			t.Fatal("temporary space is left: ", left)
		}
	})
}
