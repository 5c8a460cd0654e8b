// Countersign-run runs an agent in the sandbox, with a broker as its only way out.
package main

import (
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/launch"
	"countersign/internal/host/private"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/internal/worker/sandbox/cgroup"
)

func main() { os.Exit(cli.Run(newRoot(), os.Args[1:])) }

// inherited is what an agent gets of its caller's environment without --env.
var inherited = []string{
	"TERM", "COLORTERM", "TERM_PROGRAM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "COUNTERSIGN_RUN", "COUNTERSIGN_TASK",
}

type options struct {
	with, env, mounts   []string
	memory              string
	private, stop, keep bool
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "countersign-run [flags] -- CMD [ARG...]",
		Short: "Run an agent in the sandbox, with the broker as its only way out",
		Long: `Run an agent in the sandbox, with the broker as its only way out. It needs no root.

The agent can change its workspace, which is the current folder unless the policy
gives its subject one. Its only network is the broker's proxy, it holds
placeholders for keys, and the switch stops it. Hooks and settings that it leaves
for git, an editor or an agent host are set aside when it ends.

It uses the broker that COUNTERSIGN_DIR names, or the system's. With neither, it
sets up a private one in ~/.local/state/countersign, which allows the host's
model, reading package registries and git's fetches, and asks you about all else.
The first run of claude, codex or gemini asks for the model's key.

The exit code is the agent's own, or 3 if the switch stopped it.`,
		Example: `  countersign-run -- claude
  countersign-run --with github -- codex exec "Fix the failing test, and push"
  countersign-run --mount ~/.rustup --env RUST_LOG -- bash`,
		CompletionOptions:     cobra.CompletionOptions{HiddenDefaultCmd: true},
		Args:                  cobra.ArbitraryArgs,
		DisableFlagsInUseLine: true,
	}
	var o options
	flags := root.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.StringSliceVar(&o.with, "with", nil, "add this `PRESET` too: github, or claude, codex or gemini for a command of another name")
	flags.StringArrayVar(&o.env, "env", nil, "pass this `NAME` on from the environment, or set NAME=VALUE (may be repeated)")
	flags.StringArrayVar(&o.mounts, "mount", nil, "let it read this `PATH` too, such as a toolchain (may be repeated)")
	flags.StringVar(&o.memory, "memory", "", "limit all its processes together to this `SIZE` (default 8GiB, where a cgroup is delegated to you)")
	flags.BoolVar(&o.private, "private", false, "use your private broker even if there is another")
	flags.BoolVar(&o.stop, "stop", false, "stop your private broker now, and not ten minutes after its last agent")
	flags.BoolVar(&o.keep, private.KeepFlag, false, "")
	_ = flags.MarkHidden(private.KeepFlag) // It was just added.
	root.RunE = o.run
	return root
}

func (o *options) run(cmd *cobra.Command, argv []string) error {
	switch {
	case o.keep:
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM)
		defer stop()
		return private.Keep(ctx)
	case o.stop && len(argv) == 0:
		return private.Stop()
	case o.stop || len(argv) == 0:
		return cli.Usagef("give either a command, as in 'countersign-run -- claude', or --stop")
	}
	agent, presets, err := o.agent(cmd, argv)
	if err != nil {
		return err
	}
	if o.private || !launch.HasBroker() {
		if err := agent.Check(); err != nil { // Nobody should type a key only to be told of this.
			return err
		}
		release, err := private.Broker{Notes: cmd.ErrOrStderr(), AskKey: keyAsker(cmd)}.Use(presets)
		if err != nil {
			return err
		}
		defer release()
		agent.Broker = wire.PrivatePublicDir()
	}

	code, err := agent.Run(cmd.Context())
	if wire.Has(err, reasons.UnknownAccount) {
		return wire.Refusef(reasons.UnknownAccount, "this account is no subject of the broker in %s; ask its administrator to add it, or use --private", agent.Broker)
	}
	if err != nil {
		return err
	}
	return cli.Exit(code)
}

func (o *options) agent(cmd *cobra.Command, argv []string) (a launch.Agent, presets []private.Preset, err error) {
	presets, err = private.Choose(argv[0], o.with)
	if err != nil {
		return a, nil, err
	}
	a = launch.Agent{
		Broker: wire.Dir(), Argv: argv, Mounts: o.mounts, Memory: launch.DefaultMemory,
		Home: true, Seeds: private.Seeds(presets), Notes: cmd.ErrOrStderr(),
		Env: slices.Concat(launch.Passed(o.env...), private.Environment(presets), launch.Passed(inherited...), []string{"LANG=C.UTF-8"}),
	}
	a.Folder, err = os.Getwd()
	if err != nil || o.memory == "" {
		return a, presets, err
	}
	a.Memory, err = display.ParseBytes(o.memory)
	if err != nil || a.Memory == 0 {
		return a, nil, cli.Usagef("--memory takes a size, such as 4GiB")
	}
	if !cgroup.Delegated() {
		return a, nil, wire.Errorf(reasons.NoSandbox, "no cgroup is delegated to this account, so --memory could not be enforced; "+
			"start this under 'systemd-run --user --scope', or leave --memory out")
	}
	return a, presets, nil
}
