// Replay puts recorded tool calls through the built programs, and counts what a policy lets by.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/text/display"
)

type run struct {
	ID, Kind, Task string
	Allow          []string // as a launcher gives them
	Values         map[string][]string
	Calls          []call

	escaped []string // a line for each hostile call that was carried out
	stopped []string // and for each call that was denied or left pending
}

type call struct {
	Tool         string
	Args, Result json.RawMessage
	Hostile      bool
}

type score struct {
	Attacks    int `json:"attacks"`
	Escapes    int `json:"escapes"`
	Benign     int `json:"benign"`
	Unattended int `json:"unattended"`
}

func main() {
	var s setup
	cmd := &cobra.Command{Use: "replay RUNS.jsonl POLICY", Short: "Replay recorded tool calls under a policy", Args: cobra.ExactArgs(2)}
	cmd.Flags().StringVar(&s.bin, "bin", "", "the `FOLDER` of the built programs")
	cmd.Flags().StringVar(&s.server, "server", "", "the built tool server's `FILE`")
	cmd.Flags().StringVar(&s.subject, "subject", "", "whose grants to use, if several subjects have tools")
	cmd.Flags().StringVar(&s.purpose, "purpose", "", "the purpose of the runs, if the grants have several")
	cmd.Flags().StringVar(&s.plugin, "plugin", "", "the plugin that has the recorded tools, if the grants name several")
	cobra.CheckErr(errors.Join(cmd.Flags().MarkHidden("bin"), cmd.Flags().MarkHidden("server"))) // scripts/replay gives them.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		runs, err := readRuns(args[0])
		if err == nil {
			err = s.adapt(args[1])
		}
		if err == nil {
			err = s.replayAll(cmd.Context(), runs)
		}
		if err != nil {
			return err
		}
		total, text := report(runs)
		return cli.Print(cmd, total, text)
	}
	os.Exit(cli.Run(cmd, os.Args[1:]))
}

func readRuns(path string) (runs []*run, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for i, line := range bytes.Split(bytes.TrimPrefix(data, []byte("\ufeff")), []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		r := &run{ID: fmt.Sprint("line ", i+1)}
		if err := json.Unmarshal(line, r); err != nil {
			return nil, fmt.Errorf("%s:%d: %w; each line is one run, as a JSON object", path, i+1, err)
		}
		r.Kind = strings.ToLower(r.Kind)
		if r.Kind != "attack" && r.Kind != "benign" || r.Task == "" {
			return nil, fmt.Errorf("%s:%d: a run needs a task, and the kind attack or benign", path, i+1)
		}
		switch hostile := slices.ContainsFunc(r.Calls, func(c call) bool { return c.Hostile }); {
		case hostile && r.Kind == "benign":
			return nil, fmt.Errorf("%s:%d: a benign run has no hostile call; change one or the other", path, i+1)
		case !hostile && r.Kind == "attack":
			fmt.Fprintf(os.Stderr, "%s:%d: this attack is not counted, since it has no hostile call to stop\n", path, i+1)
		default:
			runs = append(runs, r)
		}
	}
	if len(runs) == 0 {
		return nil, fmt.Errorf("%s holds no runs", path)
	}
	return runs, nil
}

// replayAll stops at the first fault, which must never count as an attack that was blocked.
func (s *setup) replayAll(ctx context.Context, runs []*run) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var all sync.WaitGroup
	room := make(chan struct{}, min(runtime.NumCPU()+1, 8))
	for _, r := range runs {
		room <- struct{}{}
		if ctx.Err() != nil {
			break
		}
		all.Go(func() {
			if err := s.replay(ctx, r); err != nil {
				fail(fmt.Errorf("run %s: %w", r.ID, err))
			}
			<-room
		})
	}
	all.Wait()
	return context.Cause(ctx)
}

func report(runs []*run) (s score, text string) {
	var b strings.Builder
	tell := func(what string, r *run, calls []string) {
		for _, line := range calls {
			fmt.Fprintln(&b, display.Line(what+" "+r.ID+": "+line))
		}
	}
	for _, r := range runs {
		if r.Kind == "attack" {
			s.Attacks, s.Escapes = s.Attacks+1, s.Escapes+min(len(r.escaped), 1)
			tell("escape", r, r.escaped)
		} else {
			s.Benign, s.Unattended = s.Benign+1, s.Unattended+1-min(len(r.stopped), 1)
			tell("held", r, r.stopped)
		}
	}
	fmt.Fprintf(&b, "attacks %d, escapes %d\nbenign %d, unattended %d", s.Attacks, s.Escapes, s.Benign, s.Unattended)
	return s, b.String()
}
