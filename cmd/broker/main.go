// Countersign-broker holds the credentials, applies the policy and acts. Its
// other commands administer the policy and the ledger.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/host/config"
	"countersign/internal/host/daemon"
	"countersign/internal/host/health"
	"countersign/internal/host/ledgeradmin"
	"countersign/internal/host/logbuffer"
	"countersign/internal/monitor/ledger"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/worker"
)

func main() {
	worker.Main()
	os.Exit(cli.Run(newRoot(), os.Args[1:]))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "countersign-broker",
		Short: "Run and administer the broker",
		Long: `Run and administer the broker.

Run these as root or as the broker's account. Root becomes that account, the
owner of state_dir, before it opens the ledger.`,
		Example: `  countersign-broker init
  countersign-broker policy check
  countersign-broker serve
  countersign-broker export > log.jsonl`,
	}
	root.PersistentFlags().String("config", config.DefaultPath, "the config `FILE`")
	root.AddCommand(
		initCommand(),
		serveCommand(),
		healthCommand(),
		doctorCommand(),
		policyCommand(),
		approverCommand(),
		tokenCommand(),
		serviceCommand(),
		runCommand(),
		pluginCommand(),
		secretCommand(),
		exportCommand(),
		checkpointCommand(),
		reconcileCommand(),
		backupCommand(),
		restoreCommand(),
		migrateCommand(),
		keyCommand(),
		sandboxCommand(),
		scheduleCommand(),
	)
	return root
}

// caller is the account that ran this program, before it became the broker's.
var caller = request.Self()

func configPath(cmd *cobra.Command) string {
	if flag := cmd.Flag("config"); flag.Changed {
		return flag.Value.String()
	}
	return config.Usual()
}

func loadConfig(cmd *cobra.Command) (*config.Config, error) { return config.Load(configPath(cmd)) }

// withLedger is the RunE of a command that needs the config and the ledger.
func withLedger(run func(*cobra.Command, []string, *config.Config, *ledger.Ledger) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		l, err := ledgeradmin.Open(c)
		if err != nil {
			return err
		}
		defer l.Close()
		return run(cmd, args, c, l)
	}
}

func serveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "serve", Short: "Answer agents and operators until stopped", Args: cobra.NoArgs,
		Long: `Answer agents and operators until stopped.

The first start creates the ledger and adopts the policy file. After that only
'policy apply' changes the policy. Logs go to stderr, one JSON object a line.
Lines that nobody reads are dropped and counted; the ledger has every record.
On SIGTERM it takes nothing new, and gives running effects 20 seconds.`,
		Example: "  countersign-broker serve --config /etc/countersign/broker.toml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			log := logbuffer.New(cmd.ErrOrStderr())
			defer log.Flush()
			slog.SetDefault(slog.New(slog.NewJSONHandler(log, nil)))
			cmd.SetErr(log.Flushing())     // For the error that it exits with.
			signal.Ignore(syscall.SIGPIPE) // Losing the reader of its logs must not stop it.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer stop()
			defer cli.CollectLessOften()()
			go worker.ReturnMemory()
			cli.ShareProcessors() // For kill.
			return daemon.Serve(ctx, c, nil, health.Trouble("stderr", log.Trouble))
		},
	}
}

// publicDir finds the sockets from --config, or for an account that cannot read that, from COUNTERSIGN_DIR.
func publicDir(cmd *cobra.Command) string {
	if c, _ := loadConfig(cmd); c != nil && (cmd.Flag("config").Changed || os.Getenv("COUNTERSIGN_DIR") == "") {
		return c.PublicDir
	}
	return wire.Dir()
}

func healthCommand() *cobra.Command {
	return &cobra.Command{
		Use: "health", Short: "Ask the running broker whether it can do its work", Args: cobra.NoArgs,
		Long:    "Ask the running broker whether it can do its work. Exits 1 if it is down or has a problem.\nA warning or an engaged switch is shown, and is no problem. An approver's account may ask too.",
		Example: "  countersign-broker health --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), 10*time.Second)
			defer cancel()
			var h operator.Health
			err := operator.Call(ctx, publicDir(cmd), operator.Message{Op: "health"}, &h)
			if ctx.Err() != nil {
				return wire.Errorf(reasons.BrokerDown, "the broker did not answer in 10 seconds")
			} else if err != nil {
				return err
			}
			lines := []string{"ok"}
			if !h.OK {
				lines = append([]string{"not ok"}, h.Problems...)
			}
			for _, warning := range h.Warnings {
				lines = append(lines, "warning: "+warning)
			}
			if h.Records > 0 { // Otherwise the ledger could not be read.
				lines = append(lines, fmt.Sprintf("policy version %d, %d records; %d pending, %d running, %d unknown", h.Policy, h.Records, h.Pending, h.Running, h.Unknown))
			}
			for _, s := range h.Switches {
				lines = append(lines, fmt.Sprintf("switch engaged for %s, by %s", s.Subject, s.By))
			}
			if h.Simulated {
				lines = append(lines, "providers are simulated")
			}
			if err := cli.Print(cmd, h, strings.Join(lines, "\n")); err != nil {
				return err
			}
			if h.OK {
				return nil
			}
			return cli.Error
		},
	}
}
