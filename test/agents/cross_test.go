//go:build linux

package agents

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"countersign/internal/worker"
	"countersign/internal/worker/proxy"
	"countersign/pkg/audit"
	"countersign/test/testbed"
)

// inRun returns what confines a command for one run of support, which must have no standing purpose.
func inRun(b *testbed.Bed, task string) func(argv ...string) *exec.Cmd {
	return func(argv ...string) *exec.Cmd {
		return b.Command(testbed.Admin, "broker", append([]string{"run", "exec", "--confine", "--subject", "support", "--purpose", "remediation", "--task", task}, argv...)...)
	}
}

func (in *inside) wantStopped(exit int, why string) {
	in.t.Helper()
	got, said := in.Ended()
	if _, err := os.Stat("/proc/" + in.PID); got != exit || !strings.Contains(said, why) || err == nil {
		in.t.Fatalf("exit %d, %q; the agent: %v", got, said, err)
	}
}

func TestSwitchCutsStreamsAndStopsTheAgent(t *testing.T) {
	t.Parallel()
	s, tunnelled := newSite(t), newSite(t)
	send, closed := endless(s)
	_, tunnelClosed := endless(tunnelled)
	grants := s.grant("held", "/held", `approvers = ["oncall"]`) + s.grant("all", "/**", "") + tunnelled.grant("tunnel", "/**", `methods = ["CONNECT"]`)
	b := startBed(t, grants+toOther(grants))
	in, neighbour := enter(t, b, testbed.Agent), enter(t, b, testbed.Agent2)
	events, through := in.stream(s.URL+"/stream"), in.stream(tunnelled.URL+"/stream")
	waiting := later(func() reply { return in.get(s.URL + "/held") })
	b.NextHeld()

	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "support").Want(0)
	wantCut(t, events)
	wantCut(t, through)
	<-closed
	<-tunnelClosed
	if waiting().status == 200 {
		t.Fatal("the held request was sent")
	}
	in.wantStopped(3, "kill switch")
	confined(b, "touch started").Want(3, "kill switch")
	if _, err := os.Stat(project(b, testbed.Agent) + "/started"); err == nil {
		t.Fatal("an agent was started")
	}

	events = neighbour.stream(s.URL + "/stream")
	send <- "still here\n"
	wantLine(t, events, "still here")
	s.got(t, "GET /stream", "GET /stream")
	b.Run(testbed.Admin, "kill", "resume", "--by", "admin", "--subject", "support").Want(0)
	confined(b, "curl -fsS "+s.URL+"/a").Want(0, "GET")
	b.Export()
}

func TestSwitchStopsAnAgentOfARun(t *testing.T) {
	t.Parallel()
	b := newBed(t, testbed.People)
	b.Edit(b.Policy, "purpose = \"remediation\"\n", "")
	b.Edit(b.Policy, "[approver.oncall]", testbed.Refunds+"[approver.oncall]")
	b.Start()
	in := enterBy(t, b, inRun(b, "Wait"))
	b.Run(testbed.Admin, "kill", "--by", "admin").Want(0)
	in.wantStopped(3, "kill switch")
}

func TestStreamEndsWithItsGrant(t *testing.T) {
	t.Parallel()
	s, withdrawn := newSite(t), newSite(t)
	_, closed := endless(s)
	endless(withdrawn)
	b := startBed(t, s.grant("brief", "/**", "not_after = 2999-01-01")+withdrawn.grant("withdrawn", "/**", ""))
	in := enter(t, b, testbed.Agent)
	withdrawn.take()
	in.get(withdrawn.URL + "/a").want(200)
	b.Edit(b.Policy, withdrawn.URL+"/**", withdrawn.URL+"/b")
	b.Edit(b.Policy, "2999-01-01", time.Now().Add(8*time.Second).UTC().Format(time.RFC3339))
	apply(b)
	events := in.stream(s.URL + "/stream")
	in.get(withdrawn.URL+"/a").want(403, "no_grant") // Its connection is still warm.
	wantCut(t, events)
	<-closed
	in.get(s.URL+"/a").want(403, "grant_expired")
	s.got(t, "GET /stream")
	withdrawn.got(t, "GET /a")
}

func TestStreamsKeepToTheirLimits(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	send, _ := endless(s)
	received := make(chan int64, 1)
	s.HandleFunc("/sink", func(_ http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		received <- n
	})
	s.HandleFunc("/slow", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	b := startBed(t, s.grant("slow", "/slow", `timeout = "100ms"`)+s.grant("all", "/**", `methods = ["GET", "POST"]; max_request = "4KiB"`)+
		"[[limit]]\nsubject = \"support\"\nmax_response = \"1KiB\"\n")
	in := enter(t, b, testbed.Agent)

	in.do("POST", s.URL+"/a", strings.Repeat("a", 1000)).want(200)
	in.do("POST", s.URL+"/a", strings.Repeat("a", 1500)).want(502, "larger than your grant allows")
	s.take()
	in.do("POST", s.URL+"/a", strings.Repeat("a", 5000)).want(403, "over_limit")
	s.got(t)
	if res, err := in.open("POST", s.URL+"/sink", io.LimitReader(zeros{}, 1<<20)); err == nil {
		_ = res.Body.Close()
	}
	if n := <-received; n > 4<<10 {
		t.Fatalf("%d bytes of a body with no length arrived", n)
	}
	events := in.stream(s.URL + "/stream")
	send <- strings.Repeat("a", 2000)
	wantCut(t, events)
	if r := in.get(s.URL + "/slow"); r.status == 200 {
		t.Fatal("it outlasted its timeout")
	}
}

func TestApprovalDoesNotOutlastItsGrantAtTheProxy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := startBed(t, s.grant("held", "/**", `approvers = ["oncall"]; wait = "10ms"; not_after = 2999-01-01`))
	in := enter(t, b, testbed.Agent)
	for _, path := range []string{"/early", "/late"} {
		b.Approve(in.get(s.URL + path).want(403).id()).Want(5)
	}
	in.get(s.URL + "/early").want(200)
	b.Edit(b.Policy, "2999-01-01", "2020-01-01")
	apply(b)
	in.get(s.URL + "/late").want(403)
	s.got(t, "GET /early")
}

func TestAgentOutlastsACrashOfTheBrokerOrItsProxy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	arrived := make(chan struct{})
	s.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		arrived <- struct{}{}
		<-r.Context().Done()
	})
	b := startBed(t, s.grant("held", "/held", `approvers = ["oncall"]; wait = "10ms"`)+s.grant("all", "/**", `methods = ["GET", "POST"]`))
	in := enter(t, b, testbed.Agent)
	b.Approve(in.get(s.URL + "/held").want(403).id()).Want(5)

	for i, crash := range []func(){
		func() { b.Must(syscall.Kill(b.Worker(worker.Egress), syscall.SIGKILL)) },
		func() { b.Stop(syscall.SIGKILL); b.Start() },
	} {
		lost := later(func() reply { return in.do("POST", s.URL+"/hang", "pay") })
		<-arrived
		crash()
		if lost().status == 200 {
			t.Fatal("it had a reply")
		}
		in.Transport.CloseIdleConnections()
		in.get(s.URL + "/after").want(200)
		s.got(t, "POST /hang", "GET /after")
		b.Eventually("the outcome is on record as unknown", func() bool {
			return len(slices.DeleteFunc(b.Records(audit.Outcome), func(r audit.Record) bool { return r.Status != "unknown" })) == i+1
		})
	}
	in.get(s.URL + "/held").want(200)
	in.get(s.URL + "/held").want(403)
	s.got(t, "GET /held")
	b.Export()
}

func TestAgentIsStoppedWhenItsBrokerStaysAway(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	in := enter(t, b, testbed.Agent)
	b.Stop(syscall.SIGKILL)
	in.wantStopped(1, "the switch could not stop it")
}

func TestAgentDiesWithItsKeeper(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	in := enter(t, b, testbed.Agent)
	b.Worker(worker.Egress)
	b.Must(in.Keeper.Process.Kill())
	b.Eventually("the agent and its proxy are gone", func() bool {
		_, err := os.Stat("/proc/" + in.PID + "/fd/0")
		return err != nil && !slices.ContainsFunc(b.Children(), func(c testbed.Child) bool { return c.Kind == worker.Egress })
	})
}

func TestGreedySandboxLeavesItsNeighbourTheProxy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	endless(s)
	grants := s.grant("all", "/**", "")
	b := startBed(t, grants+toOther(grants))
	greedy, neighbour := enter(t, b, testbed.Agent), enter(t, b, testbed.Agent2)
	for range proxy.MaxConnections - 1 {
		greedy.stream(s.URL + "/stream")
	}
	address, _ := greedy.Transport.Proxy(nil)
	ask := func() net.Conn {
		conn, err := greedy.Dial(t.Context(), "tcp", address.Host)
		b.Must(err)
		t.Cleanup(func() { _ = conn.Close() })
		_, _ = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", s.Listener.Addr())
		return conn
	}
	last, tooMany := ask(), ask()
	_, err := last.Read(make([]byte, 1))
	b.Must(err)

	neighbour.get(s.URL + "/a").want(200)
	b.Request("net.connect", "--url", s.URL+"/a")
	_ = tooMany.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
	if _, err := tooMany.Read(make([]byte, 1)); err == nil {
		t.Fatal("a connection past the limit was served")
	}
	b.Run(testbed.Admin, "kill", "--by", "admin", "--subject", "support").Want(0)
	greedy.wantStopped(3, "kill switch")
	neighbour.get(s.URL + "/a").want(200)
}

func TestProxiedRequestsCountAgainstTheRate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	grants := s.grant("all", "/**", "")
	b := newBed(t, testbed.PeopleWithKey("[subject.support]", "requests_per_minute = 10")+grants+toOther(grants))
	b.Start()
	in := enter(t, b, testbed.Agent)
	statuses := map[int]int{}
	for range 20 {
		statuses[in.get(s.URL+"/a").status]++
	}
	if sent := len(s.take()); sent == 0 || sent != statuses[200] || statuses[429] == 0 {
		t.Fatalf("%d were sent: %v", sent, statuses)
	}
	enter(t, b, testbed.Agent2).get(s.URL + "/a").want(200)
}

func TestHeldBodiesAndSandboxesAreBounded(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	b := startBed(t, s.grant("held", "/**", `methods = ["POST"]; approvers = ["oncall"]`))
	in := enter(t, b, testbed.Agent)
	post := func(path string, size int64) int {
		res, err := in.open("POST", s.URL+path, io.LimitReader(zeros{}, size))
		if err != nil {
			return 0
		}
		defer res.Body.Close()
		return res.StatusCode
	}
	if status := post("/huge", 129<<20); status != 403 {
		t.Fatal("over the size of one: ", status)
	}
	for i, path := range []string{"/one", "/two"} {
		go post(path, 120<<20)
		b.Eventually("it is held", func() bool { return len(b.Records(audit.Hold)) > i })
	}
	if status := post("/three", 20<<20); status != 429 {
		t.Fatal("over the size of all: ", status)
	}

	for range 31 {
		enter(t, b, testbed.Agent).get(s.URL + "/a").want(403)
	}
	confined(b, "sleep 20").Want(1, "32 sandboxes")
	enter(t, b, testbed.Agent2).get(s.URL + "/a").want(403)
}

func TestASubjectsRequestsInProgressAreBounded(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	endless(s)
	all := s.grant("all", "/**", "")
	b := newBed(t, testbed.People+all+toOther(all))
	b.Edit(b.Policy, "[subject.support]\n", "[subject.support]\nrequests_per_minute = 1000\n")
	b.Start()
	for range 2 {
		in := enter(t, b, testbed.Agent)
		for range 256 {
			in.stream(s.URL + "/stream")
		}
	}
	s.take()
	enter(t, b, testbed.Agent).get(s.URL+"/mine").want(429, "in progress")
	enter(t, b, testbed.Agent2).get(s.URL + "/theirs").want(200)
	s.got(t, "GET /theirs")
}

func TestSocketThatDoesNotListenGetsNoWorker(t *testing.T) {
	t.Parallel()
	b := startBed(t, "")
	b.Run(testbed.Agent, "/usr/bin/python3", "-c", `import json, socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); lines = s.makefile()
s.sendall(b'{"op": "attach"}\n'); lines.readline()
idle = socket.socket(); socket.send_fds(s, [b"0"], [idle.fileno()]); print(lines.readline())`, b.Public+"/agent/agent.sock").Want(0, "must be listening")
	enter(t, b, testbed.Agent)
	b.Worker(worker.Egress)
}
