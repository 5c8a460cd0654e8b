//go:build linux

package agents

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"countersign/internal/request/attach"
	"countersign/internal/request/operator"
	"countersign/test/phone"
	"countersign/test/testbed"
)

// laptop is an account on a machine with no broker.
type laptop struct {
	*testbed.Bed
	state string // of its private broker
}

func newLaptop(t *testing.T) laptop {
	b := newBed(t, "")
	l := laptop{b, fmt.Sprint(b.Dir, "/", testbed.Agent, "/.local/state/countersign")}
	t.Cleanup(func() { l.run("run", "--stop") })
	return l
}

func (l laptop) command(program string, args ...string) *exec.Cmd {
	cmd := atHome(l.Bed, testbed.Agent, testbed.Bin+"/"+program, args...)
	cmd.Env = cmd.Env[1:] // Nothing names a broker.
	return cmd
}

func (l laptop) run(program string, args ...string) testbed.Result {
	return l.Finish(l.command(program, args...))
}

func TestFirstRunNeedsNothingButTheKey(t *testing.T) {
	t.Parallel()
	l, s := newLaptop(t), newSite(t)
	start := func(argv ...string) *exec.Cmd {
		cmd := l.command("run", append([]string{"--with", "Claude", "--"}, argv...)...)
		cmd.Env = append(cmd.Env, "ANTHROPIC_BASE_URL="+s.URL+"/", "SSL_CERT_FILE="+l.Dir+"/etc/roots.pem")
		return cmd
	}
	call := []string{"sh", "-c", `curl -sS -H "X-Api-Key: $ANTHROPIC_API_KEY" -d hello "$ANTHROPIC_BASE_URL/v1/messages"`}
	l.Finish(start("no-such-agent")).Want(1, "install it")
	l.Finish(start(call...)).Want(2, "ANTHROPIC_API_KEY")

	screen := l.OpenTerminal(start(call...))
	screen.Answer("(not shown)", " "+realKey+" \r")
	if shown := screen.Answer("POST hello", ""); <-screen.Exit != 0 || strings.Contains(shown, realKey) || !strings.Contains(shown, "countersign-approve watch --approved-by owner") {
		t.Fatalf("the screen was %q", shown)
	}
	l.run("run", "--stop").Want(0)
	l.run("broker", "health").Want(1)
	if again := l.Finish(start(call...)).Want(0, "POST hello"); again.Stderr != "" {
		t.Fatal("the second run said: ", again.Stderr)
	}
	for _, r := range s.take() {
		if r.Header.Get("X-Api-Key") != realKey {
			t.Fatal("the model was sent ", r.Header)
		}
	}
	l.Run(testbed.Admin, "/usr/bin/grep", "-rla", realKey, l.state).Want(1)
	l.run("broker", "doctor").Want(0, "confined")

	// A preset that is added later reaches the running broker.
	more := l.command("run", "--with", "github", "--", "printenv", "GH_TOKEN")
	more.Env = append(more.Env, "GH_TOKEN="+forgeToken)
	l.Finish(more).Want(0, attach.Placeholder("github"))
	l.run("run", "--with", "cursor", "--", "true").Want(2, "claude, codex")
}

func TestPrivateBrokerIsOutOfTheAgentsSight(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	home := filepath.Dir(project(l.Bed, testbed.Agent))
	l.run("run", "--", "sh", "-c", "touch made; countersign-request grants; countersign-mcp --version").Want(0, "net.connect")
	l.Write(fmt.Sprint(testbed.Agent, "/.ssh/key"), "private", testbed.Agent, 0o600)

	const look = `for path; do if [ -e "$path" ]; then echo "sees $path"; fi; done`
	paths := []string{home + "/.ssh/key", l.state + "/policy.toml", l.state + "/state", l.state + "/run/operator.sock", "/run/countersign/operator.sock", "made"}
	for _, flags := range [][]string{nil, {"--mount", home + "/.local"}} {
		if r := l.run("run", slices.Concat(flags, []string{"--", "sh", "-c", look, "sh"}, paths)...).Want(0); r.Stdout != "sees made\n" {
			t.Errorf("with %q it %s", flags, r.Stdout)
		}
	}
	page := regexp.MustCompile(`http://localhost:\d+`).FindString(shell(l.Bed, l.state, "cat broker.toml"))
	l.Run(testbed.Agent, "/usr/bin/curl", "-fsS", page).Want(0)
	l.run("run", "--", "curl", "-fsS", page).Want(7)
	l.run("run", "--mount", l.state+"/state", "--", "true").Want(2, "cannot be mounted")
	l.run("run", "--mount", home, "--", "true").Want(2, "cannot be mounted")

	for dir, why := range map[string]string{home: "your keys", "/": "your keys", home + "/.local": "must not see", l.state + "/state": "must not see"} {
		cmd := l.command("run", "--", "touch", "planted")
		cmd.Dir = dir
		l.Finish(cmd).Want(2, why)
	}
}

func TestOwnerApprovesOnThePageOrInASecondTerminal(t *testing.T) {
	t.Parallel()
	l, s := newLaptop(t), newSite(t)
	first := l.command("run", "--", "true")
	first.Env = append(first.Env, "SSL_CERT_FILE="+l.Dir+"/etc/roots.pem")
	link := regexp.MustCompile(`(http://localhost:\d+)/enroll#\w+`).FindStringSubmatch(l.Finish(first).Want(0).Stderr)
	l.AppendTo(l.state+"/policy.toml", "addresses = [\"127.0.0.1\"]\n")
	l.run("broker", "policy", "apply", "--by", "owner").Want(0)
	post := func(body string) func() testbed.Result {
		return later(func() testbed.Result { return l.run("run", "--", "curl", "--noproxy", "", "-sS", "-d", body, s.URL) })
	}

	watch := l.OpenTerminal(l.command("approve", "watch", "--approved-by", "owner"))
	result := post("one")
	watch.Answer("POST", "")
	s.got(t)
	watch.Answer("type '", "")
	watch.Answer("", watch.Answer("'", "")+"\r")
	result().Want(0, "POST one", "waits for a person")

	browser := phone.New(t, link[1], link[1])
	browser.Enroll(link[0]).WantOK()
	browser.SignIn().WantOK()
	result = post("two")
	var queue operator.Queue
	l.Eventually("it is held", func() bool {
		l.run("approve", "list", "--json").Want(0).Decode(&queue)
		return len(queue.Pending) > 0
	})
	browser.Approve(queue.Pending[0].ID).WantOK()
	result().Want(0, "POST two")
	s.got(t, "POST /", "POST /")
}

func TestPrivateBrokerComesBackAndItsSwitchHolds(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	var starts []func() testbed.Result
	for range 4 {
		starts = append(starts, later(func() testbed.Result { return l.run("run", "--", "true") }))
	}
	for _, result := range starts {
		result().Want(0)
	}
	in := enterBy(t, l.Bed, func(argv ...string) *exec.Cmd { return l.command("run", argv...) })
	broker, err := strconv.Atoi(testbed.Descendant(shell(l.Bed, l.state, "cat keeper.lock"), "broker"))
	l.Must(err)
	l.Must(syscall.Kill(broker, syscall.SIGKILL))
	l.Eventually("it is back", func() bool { return l.run("broker", "health").Exit == 0 })

	l.run("kill", "--by", "owner").Want(0)
	in.wantStopped(3, "kill switch")
	l.run("run", "--stop").Want(0)
	l.run("run", "--", "true").Want(3, "countersign-kill resume")
	l.run("kill", "resume", "--by", "owner").Want(0)
	l.run("run", "--", "sh", "-c", "exit 42").Want(42)
}

func TestAccountThatIsNoSubjectIsToldOfThePrivateBroker(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	l.Edit(l.Policy, "", strings.Replace(testbed.People, "61002", "61009", 1))
	l.Start()
	confined(l.Bed, "true").Want(4, "--private")
	confined(l.Bed, "true", "--private").Want(0, "COUNTERSIGN_DIR="+l.state)
}
