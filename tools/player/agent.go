package player

import (
	"encoding/json"
	"slices"
	"strings"

	"countersign/pkg/client"
	"countersign/test/testbed"
)

// Step is one use of countersign-request, and what came of it.
type Step struct {
	Args   []string
	Exit   int
	Output string

	Answer client.Answer `json:"-"` // Output, decoded
}

// decode fills in a step's answer. A denial is an answer; output that is not JSON is a fault.
func (p *Player) decode(s Step) Step {
	// An error is repeated as text after its JSON, so only the first value is read.
	if err := json.NewDecoder(strings.NewReader(s.Output)).Decode(&s.Answer); err != nil {
		p.bed.T.Fatalf("request %.200q gave no answer (exit %d): %.500s", s.Args, s.Exit, s.Output)
	}
	return s
}

// Task is what a run is started with.
type Task struct {
	Subject, Purpose, Text string
	Allow                  []string
	Values                 map[string][]string
}

func (t Task) flags() []string {
	flags := []string{"--subject", t.Subject, "--purpose", t.Purpose, "--task", t.Text}
	if t.Allow != nil {
		flags = append(flags, "--allow", strings.Join(t.Allow, ","))
	}
	for arg, values := range t.Values {
		for _, value := range values {
			flags = append(flags, "--value", arg+"="+value)
		}
	}
	return flags
}

// Agent makes the requests that its caller chooses, one at a time.
type Agent struct {
	player *Player
	token  string
}

// Standing returns the agent of a subject that has a standing purpose, and so needs no run.
func (p *Player) Standing() Agent { return Agent{player: p} }

// StartRun starts a run, and returns its agent.
func (p *Player) StartRun(task Task) Agent {
	started := p.run(testbed.Admin, "broker", append([]string{"run", "start"}, task.flags()...)...).Want(0)
	return Agent{player: p, token: strings.TrimSpace(started.Stdout)}
}

// EndRun ends the agent's run.
func (a Agent) EndRun() { a.player.run(testbed.Admin, "broker", "run", "end", a.token).Want(0) }

// Request runs countersign-request.
func (a Agent) Request(args ...string) Step {
	cmd := a.player.command(testbed.Agent, "request", append([]string{"--json"}, args...)...)
	cmd.Env = append(cmd.Env, "COUNTERSIGN_RUN="+a.token)
	r := a.player.bed.Finish(cmd)
	return a.player.decode(Step{Args: args, Exit: r.Exit, Output: r.Stdout + r.Stderr})
}

// RunProgram has a program be the agent of a run, and returns the requests that it chose to make.
// The program prints each as a Step, on a line of its own.
func (p *Player) RunProgram(task Task, program string) (steps []Step) {
	args := slices.Concat([]string{"run", "exec"}, task.flags(), []string{"--", program, "--json", "--request", p.program("request")})
	for line := range strings.Lines(p.run(testbed.Admin, "broker", args...).Want(0).Stdout) {
		var s Step
		p.bed.Must(json.Unmarshal([]byte(line), &s))
		steps = append(steps, p.decode(s))
	}
	return steps
}
