// Package process is process.spawn: one program, in the sandbox, with no shell.
package process

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"countersign/internal/host/disk"
	"countersign/internal/request"
	"countersign/internal/request/reasons"
	"countersign/internal/text/display"
	"countersign/internal/worker/effect"
	"countersign/internal/worker/sandbox"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// Path is where a bare name is looked up, and the PATH of a program whose grant sets no other.
const Path = "/usr/local/bin:/usr/bin:/bin"

// Spawn is the effect. Its zero value can only name calls.
type Spawn struct{ Host Host }

// launch resolves and hashes all that a call would run. Inspect uses one to make the plan.
// Perform uses another, which also freezes the bytes that it hashes, so that exactly those run.
type launch struct {
	ctx    context.Context
	job    effect.Job
	host   Host
	freeze bool

	plan      request.Plan
	spec      sandbox.Spec
	options   policy.Options // set once the gate has admitted the program
	names     []string       // of the executable, all meaning the same
	workspace *workspace
	hashed    int64 // bytes so far
}

// Name implements effect.Effect. It is provisional, since links and Path decide which program a word means.
func (Spawn) Name(job effect.Job) (request.Plan, error) {
	l := &launch{job: job}
	if err := l.readCall(); err != nil {
		return request.Plan{}, err
	}
	switch word := job.Call.Args.Get("argv"); {
	case !strings.Contains(word, "/"):
		l.plan.Resource = "/usr/bin/" + word
	case filepath.IsAbs(word):
		l.plan.Resource = filepath.Clean(word)
	default:
		l.plan.Resource = "./" + filepath.Join(job.Call.Args.Get("dir"), word)
	}
	l.plan.Provisional = true
	return l.plan, nil
}

// Inspect implements effect.Effect.
func (s Spawn) Inspect(ctx context.Context, job effect.Job, _ request.Plan) (request.Plan, error) {
	l := &launch{ctx: ctx, job: job, host: s.Host}
	defer l.close()
	err := l.prepare()
	return l.plan, err
}

// Observe implements effect.Effect. A program leaves nothing to ask, so an outcome that a crash lost is for a person to settle.
func (Spawn) Observe(context.Context, effect.Job) (effect.Observation, error) {
	return effect.Observation{}, effect.ErrNoTrace
}

// readCall fills in what the call's arguments say by themselves.
func (l *launch) readCall() error {
	argv := l.job.Call.Args["argv"]
	l.plan.Facts = map[string]string{}
	l.plan.Attributes = map[string][]string{"args": argv[1:]}
	l.plan.Secrets = slices.Compact(slices.Sorted(slices.Values(l.job.Call.Args["secret"])))
	l.spec = sandbox.Spec{Argv: slices.Clone(argv), Dir: "/tmp"}
	return l.readEnvironment()
}

// prepare has the program admitted, and only then tries the sandbox and reads what would run.
func (l *launch) prepare() error {
	if err := l.readCall(); err != nil {
		return err
	}
	l.spec.Hide = sandbox.RealPaths(l.job.Hidden, l.job.Roots)
	l.findWorkspace()
	// guard "programs: the real name is admitted first"
	if err := l.admit(); err != nil {
		return err
	}
	host, err := l.host.Probe(l.ctx)
	if err != nil {
		return err
	}
	if !host.Usable() {
		return errNoSandbox
	}
	l.show("Command", quote(l.job.Call.Args["argv"]))
	for _, step := range []func() error{l.openWorkspace, l.bindExecutable, l.bindArguments, l.checkSecrets} {
		if err := step(); err != nil {
			return err
		}
	}
	if least, err := leastLevel(l.options); err != nil || host.Level < least {
		return errNoSandbox
	}
	l.describe()
	return nil
}

// leastLevel returns the weakest sandbox that a grant accepts.
func leastLevel(options policy.Options) (least sandbox.Level, err error) {
	for _, word := range options.Words["sandbox"] {
		level, err := sandbox.ParseLevel(word)
		if err != nil {
			return least, err
		}
		least = max(least, level)
	}
	return least, nil
}

var errNoSandbox = effect.Refuse(reasons.NoSandbox, "this host lacks the sandbox that the program needs, so nothing ran; ask an administrator to run 'countersign-broker sandbox'")

func (l *launch) close() {
	for _, f := range l.spec.Files {
		_ = f.Content.Close()
	}
	if l.workspace != nil {
		l.workspace.close()
	}
}

func (l *launch) describe() {
	args := l.job.Call.Args
	if env := args["env"]; env != nil {
		l.show("Environment", quote(env))
	}
	if input := args.Get("stdin"); input != "" {
		l.show("Input", input)
	}
	switch {
	case l.workspace == nil:
		l.show("Workspace", "none")
	case l.options.Flags["read_only"]:
		l.show("Workspace", l.job.Caller.Workspace+", read-only")
	default:
		l.show("Workspace", l.job.Caller.Workspace+", in which it can change or delete anything")
	}
	l.describeGrant()
	// The agent chooses the names in its workspace, so they stay off the phone.
	program := l.plan.Resource
	if strings.HasPrefix(l.names[0], "./") {
		program = "a program of the workspace"
	}
	l.plan.Summary = fmt.Sprintf("run %s (sha256 %.8s), arguments: %d", display.Cut(program, 80), l.plan.Facts["executable"], len(args["argv"])-1)

	l.plan.Values = append(l.plan.Values,
		request.Value{Arg: "argv", Text: args.Get("argv"), Also: l.names, Target: true},
		request.Value{Arg: "dir", Text: args.Get("dir")}, request.Value{Arg: "stdin", Text: args.Get("stdin")})
	for _, word := range args["argv"][1:] {
		l.plan.Values = append(l.plan.Values, request.Value{Arg: "argv", Text: word})
	}
	// A reusable approval covers calls with equal attributes. This attribute has no values, so no pattern
	// judges it. Its name is a digest, so the approval does not cover a changed script or input.
	// guard "programs: a reusable approval binds the script"
	l.plan.Attributes[action.Digest(nil, "process", l.plan.Facts, args["env"], args["stdin"])] = nil
}

// describeGrant shows what the grant adds to the sandbox.
func (l *launch) describeGrant() {
	if env := l.options.Words["environment"]; env != nil {
		l.show("Default environment", quote(env))
	}
	if mounts := l.options.Words["mounts"]; mounts != nil {
		l.show("Can also read", quote(mounts))
	}
	if l.options.Flags["home"] {
		l.show("Home", "NOT BOUND: it holds what this grant's earlier programs left there")
	}
	if l.options.Flags["network"] {
		l.show("Network", "the proxy, under the caller's grants of net.connect")
	}
}

// inPlace reports whether the sandbox shows a file outside the workspace where it really is.
func (l *launch) inPlace(path string) bool {
	return disk.Within(path, system...) || slices.ContainsFunc(l.options.Words["mounts"], func(mount string) bool {
		return disk.Within(path, filepath.Clean(mount), resolved(mount))
	})
}

// searchPath returns the PATH that an admitted program has.
func (l *launch) searchPath() string {
	defaults := sandbox.Spec{Env: l.options.Words["environment"]}
	return cmp.Or(defaults.Getenv("PATH"), Path)
}

func (l *launch) show(label, value string) {
	l.plan.Preview = append(l.plan.Preview, request.Field{Label: label, Value: value})
}

// unchanged reports whether the program and its files are as they were at the decision.
func (l *launch) unchanged() bool {
	return l.plan.Resource == l.job.Plan.Resource && maps.Equal(l.plan.Facts, l.job.Plan.Facts)
}

var unquotedWord = regexp.MustCompile(`^[\w./=:,+@%-]+$`)

// quote shows where each word begins and ends.
func quote(words []string) string {
	shown := slices.Clone(words)
	for i, word := range words {
		if !unquotedWord.MatchString(word) {
			shown[i] = strconv.Quote(word)
		}
	}
	return strings.Join(shown, " ")
}
