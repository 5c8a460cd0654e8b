package release

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"countersign/test/testbed"
)

// story runs commands, and lists what a program that ran them could rely on.
type story struct {
	*Installation
	site  string // a web server
	lines []string
}

// Story runs every command with --json and every operation of the agent's socket. It lists each
// step's exit code and JSON fields. A step is named by its command, and then by its case in brackets.
func Story(t testbed.T) []string {
	t.Helper()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	t.Cleanup(site.Close)
	s := &story{Installation: New(t, SQLite), site: site.URL}
	s.setUp()
	s.payments()
	s.approvals()
	s.otherActions()
	s.plugins()
	s.schedules()
	s.runs()
	s.wire()
	s.mcp()
	s.killSwitch()
	s.policies()
	s.evidence()
	s.ledgers()
	return s.lines
}

// step runs a command with --json. Its command line is the step's name, up to any bracket, followed by args.
func (s *story) step(as testbed.Account, name string, args ...string) testbed.Result {
	s.T.Helper()
	return s.finish(name, s.command(as, name, args...))
}

func (s *story) command(as testbed.Account, name string, args ...string) *exec.Cmd {
	command, _, _ := strings.Cut(name, " (")
	words := strings.Fields(command)
	return s.Command(as, words[0], append(append(words[1:], "--json"), args...)...)
}

func (s *story) finish(name string, cmd *exec.Cmd) testbed.Result {
	s.T.Helper()
	return s.record(name, s.Finish(cmd))
}

func (s *story) record(name string, r testbed.Result) testbed.Result {
	s.T.Helper()
	s.lines = append(s.lines, fmt.Sprintf("countersign-%s: exit %d", name, r.Exit))
	s.recordOutput("countersign-"+name, r.Stdout)
	return r
}

func (s *story) recordOutput(name, output string) {
	s.T.Helper()
	fields, err := describeOutput(output)
	if err != nil {
		s.T.Fatalf("%s did not print JSON: %v\n%.1000s", name, err, output)
	}
	for _, field := range fields {
		s.lines = append(s.lines, name+": "+field)
	}
}

func (s *story) agent(name string, args ...string) testbed.Result {
	s.T.Helper()
	return s.step(testbed.Agent, "request "+name, args...)
}

func (s *story) admin(name string, args ...string) testbed.Result {
	s.T.Helper()
	return s.step(testbed.Admin, name, args...)
}

func (s *story) operator(name string, args ...string) testbed.Result {
	s.T.Helper()
	return s.step(testbed.Operator, name, args...)
}

func (s *story) refund(name, charge, amount string, more ...string) testbed.Result {
	s.T.Helper()
	return s.agent("stripe.refund ("+name+")", append([]string{"--charge", charge, "--amount", amount, "--currency", "USD"}, more...)...)
}

// approved runs a step that needs approval, approves it, and also records its outcome.
func (s *story) approved(action string, args ...string) string {
	s.T.Helper()
	id := s.agent(action, args...).Want(5).ID
	s.Approve(id)
	s.agent("wait ("+action+")", id).Want(0)
	return id
}

// converse starts a command that goes on running, and records the first lines that it prints.
func (s *story) converse(name string, cmd *exec.Cmd, input string, lines int) {
	s.T.Helper()
	stdin, err := cmd.StdinPipe()
	s.Must(err)
	stdout, err := cmd.StdoutPipe()
	s.Must(err)
	s.Must(cmd.Start())
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	_, err = io.WriteString(stdin, input)
	s.Must(err)
	reader := bufio.NewReader(stdout)
	for range lines {
		line, err := reader.ReadString('\n')
		s.Must(err)
		s.recordOutput("countersign-"+name, line)
	}
	s.Must(cmd.Process.Kill())
	_ = cmd.Wait() // It was killed.
}

// send records the answer to one line on the agent's socket.
func (s *story) send(name, message string) string {
	s.T.Helper()
	cmd := s.Command(testbed.Agent, "/usr/bin/python3", "-c", wireClient, filepath.Join(s.Public, "agent", "agent.sock"), message)
	answer := s.Finish(cmd).Want(0)
	s.recordOutput("agent.sock "+name, answer.Stdout)
	var decoded struct{ Reply struct{ ID string } }
	answer.Decode(&decoded)
	return decoded.Reply.ID
}

// wireClient shares no code with the broker, so it cannot change along with it.
const wireClient = `import socket, sys
s = socket.socket(socket.AF_UNIX)
s.connect(sys.argv[1])
s.sendall(sys.argv[2].encode() + b"\n")
sys.stdout.buffer.write(s.makefile("rb").readline())`
