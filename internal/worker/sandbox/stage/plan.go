// Package stage is process 1 of a sandbox. It starts the program under Landlock
// and the limits, reports how it ended, and takes the whole tree down by exiting.
//
// It runs from an init function, so that it takes over before the costly initialisers of the binary that
// contains it. Go initialises a package after its imports, so each new import here slows every start.
// It has no privilege: whoever invokes it can only narrow their own access.
package stage

import (
	"errors"
	"strconv"
	"strings"
)

// The first arguments that select a stage.
const (
	Supervise = "countersign-sandbox-stage"
	Trial     = "countersign-sandbox-trial"
)

// The descriptors that the stage inherits.
const (
	SelfFD    = 3 + iota // this binary
	planFD               // a formatted Plan
	controlFD            // reports go out; each byte in is a signal, and the end of input stops the tree
	stdinFD              // the program's streams; as 0, 1 and 2, bubblewrap would hold them open
	stdoutFD
	stderrFD
	handFD   // on which the stage hands its caller the listening socket, and then the terminal
	cgroupFD // the list of processes of the program's cgroup
	FirstFreeFD
)

// The first words of the lines that the stage reports.
const (
	Starting = "starting"
	Running  = "running"
	Failed   = "failed" // with the cause; nothing ran
	Exited   = "exited" // with the wait status
	Empty    = "empty"  // the program left no process behind
)

// Env is the stage's own environment. It keeps the runtime from starting
// threads, which would count against the program's limit.
var Env = []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1"}

// OwnSocketsABI is the first Landlock that tells a program's own Unix sockets from those of others.
const OwnSocketsABI = 9

// Plan is what the stage is to do. It travels in memory, as Env may hold secrets.
type Plan struct {
	Path        string
	Argv, Env   []string
	Read, Write []string // what Landlock allows
	Sockets     []string // where it also allows sockets that others have made
	Landlock    int      // the ABI, or zero for none

	Ports            []string // to listen on, for the caller
	Terminal, Cgroup bool

	CPU, Memory, FileSize, Processes int64
}

func (p *Plan) lists() []*[]string {
	return []*[]string{&p.Argv, &p.Env, &p.Read, &p.Write, &p.Sockets, &p.Ports}
}
func (p *Plan) numbers() []*int64 {
	return []*int64{&p.CPU, &p.Memory, &p.FileSize, &p.Processes}
}

// Format joins the fields with NUL bytes, each list after its length.
func (p *Plan) Format() (string, error) {
	fields := []string{p.Path, strconv.Itoa(p.Landlock), strconv.FormatBool(p.Terminal), strconv.FormatBool(p.Cgroup)}
	for _, n := range p.numbers() {
		fields = append(fields, strconv.FormatInt(*n, 10))
	}
	for _, list := range p.lists() {
		fields = append(fields, strconv.Itoa(len(*list)))
		fields = append(fields, *list...)
	}
	text := strings.Join(fields, "\x00")
	if strings.Count(text, "\x00") != len(fields)-1 {
		return "", errors.New("an argument, path or environment value holds a NUL byte")
	}
	return text, nil
}

// parse reverses Format, and may panic on any other text.
func parse(text string) *Plan {
	fields := strings.Split(text, "\x00")
	take := func(n int64) (head []string) {
		head, fields = fields[:n], fields[n:]
		return head
	}
	number := func() int64 {
		n, err := strconv.ParseInt(take(1)[0], 10, 64)
		if err != nil {
			panic("malformed plan")
		}
		return n
	}
	p := &Plan{Path: take(1)[0], Landlock: int(number()), Terminal: take(1)[0] == "true", Cgroup: take(1)[0] == "true"}
	for _, n := range p.numbers() {
		*n = number()
	}
	for _, list := range p.lists() {
		*list = take(number())
	}
	return p
}
