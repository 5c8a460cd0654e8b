package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
	"countersign/pkg/policy"
)

// redial is the pause before the next poll, when the broker was unreachable or the queue had not changed.
const redial = 250 * time.Millisecond

func watchCommand(b broker) *cobra.Command {
	var by string
	cmd := &cobra.Command{
		Use:   "watch --approved-by NAME",
		Short: "Show the queue live, and take answers",
		Long: `Show the queue live, also across a restart of the broker.

On a terminal it shows the whole request that you can approve next, and below it
a row for each that waits. Type one of these, and Enter:

  CODE              approves the request that was on screen while you typed
  approve ID        the same, where the policy gives you the method "terminal"
  deny ID [NOTE]    ends a request; the agent is given the note
  show ID           shows a request whole
  send ID           sends a code for it, ahead of the queue
  stop              engages the kill switch, which only an administrator clears

Enter alone shows the queue again, and Ctrl-C ends it. With --json it prints one
queue a line, and takes no answers.`,
		Example: "  countersign-approve watch --approved-by oncall",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			cmd.SetContext(ctx)
			return (&watcher{cmd: cmd, broker: b, by: by}).run(ctx)
		},
	}
	requiredFlag(cmd, &by, "approved-by", "your `name` as an approver in the policy")
	return cmd
}

// target is the request that an answer would approve.
type target struct {
	id, terms      string
	code, terminal bool // how it can be approved
	scrolled       bool // the queue has pushed part of it off the screen
}

type watcher struct {
	cmd    *cobra.Command
	broker broker
	by     string
	screen *os.File // nil if the output is not a terminal
	keys   chan byte

	queue   operator.Queue // the latest
	drawn   string         // the queue as it was last shown, in full
	shown   target         // the request on screen
	typed   []byte
	spoiled bool // the request on screen changed while typed was being typed
}

// update is a changed queue, or why there is none.
type update struct {
	queue operator.Queue
	err   error
}

func (w *watcher) run(ctx context.Context) error {
	q, err := queueFor(ctx, w.broker, w.by)
	if err != nil {
		return err
	}
	w.screen = terminal(w.cmd.OutOrStdout())
	if tty := terminal(w.cmd.InOrStdin()); tty != nil && w.screen != nil && !cli.JSON(w.cmd) {
		// Read key by key, not line by line, to know which request was on screen when typing began.
		restore, err := rawMode(tty)
		if err != nil {
			return err
		}
		defer restore()
		w.cmd.SetOut(rawScreen{w.screen})
		w.cmd.SetErr(rawScreen{w.screen})
		w.keys = make(chan byte)
		go readKeys(ctx, tty, w.keys)
	}
	updates := make(chan update)
	go followQueue(ctx, w.broker, q, updates)
	err = w.show(ctx, update{queue: q})
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case u := <-updates:
			err = w.show(ctx, u)
		case key, ok := <-w.keys:
			if !ok || key == ctrlC || key == ctrlD {
				w.cmd.Println()
				return nil
			}
			w.press(ctx, key)
		}
	}
	return err
}

// followQueue sends each change after last, and the first error of each outage.
func followQueue(ctx context.Context, b broker, last operator.Queue, updates chan<- update) {
	previous, after := update{queue: last}, last.Revision
	for ctx.Err() == nil {
		q, err := call[operator.Queue](ctx, b, operator.Message{Op: "queue", After: after})
		if ctx.Err() != nil || err != nil && previous.err != nil && passing(err) || err == nil && reflect.DeepEqual(previous, update{queue: q}) {
			// A broker that restarted may number its revisions afresh, so the next call must not be a long poll.
			if after > 0 || err != nil {
				after = 0
			} else {
				after = q.Revision
			}
			pause(ctx, err)
			continue
		}
		previous, after = update{q, err}, q.Revision
		select {
		case updates <- previous:
		case <-ctx.Done():
		}
	}
}

// pause waits before the next call, for as long as a rate limit asks, or until ctx ends.
func pause(ctx context.Context, err error) {
	wait := redial
	if e, ok := errors.AsType[*wire.Error](err); ok {
		wait = max(wait, time.Until(e.RetryAt))
	}
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
}

// passing reports whether err is worth a retry, which a refusal is not.
func passing(err error) bool {
	e, ok := errors.AsType[*wire.Error](err)
	return ok && e.Status == wire.Broken && e.Reason != string(reasons.Invalid)
}

func (w *watcher) show(ctx context.Context, u update) error {
	switch {
	case passing(u.err):
		w.drawn = ""
		w.aim(target{})
		w.cmd.PrintErrf("\nWaiting for the broker: %s\n", display.Line(u.err.Error()))
		return nil
	case u.err != nil:
		return u.err
	case cli.JSON(w.cmd):
		return cli.Print(w.cmd, u.queue, "")
	}
	w.queue = u.queue
	if queueText(u.queue, 0) == w.drawn {
		return nil
	}
	return w.draw(ctx)
}

// promptRows is how many rows the prompt takes.
const promptRows = 3

// draw shows the next request whole, and then the queue, which comes last so that it always fits the screen.
func (w *watcher) draw(ctx context.Context) error {
	columns, rows := size(w.screen)
	w.drawn = queueText(w.queue, 0)
	text := "\n--- " + clock(time.Now()) + " ---\n"
	var next target
	if id := nextRequest(w.queue, w.by, ""); id != "" {
		item, err := call[operator.Item](ctx, w.broker, operator.Message{Op: "show", ID: id})
		if err != nil {
			w.drawn = ""
			text += "Cannot show the next request: " + display.Line(err.Error()) + "\n\n"
		} else {
			text += preview(item, columns) + "\n\n"
			next = w.targetOf(item)
		}
	}
	if w.screen == nil {
		text += queueText(w.queue, 0)
	} else {
		text += briefQueue(w.queue, next.id, columns, max(rows-promptRows, 0))
	}
	next.scrolled = rows > 0 && strings.Count(text, "\n")+promptRows > rows+1
	err := cli.Print(w.cmd, nil, text)
	w.aim(next)
	w.prompt()
	return err
}

// targetOf returns what can be approved of a request that is on screen.
func (w *watcher) targetOf(item operator.Item) target {
	t := target{terminal: slices.Contains(methodsOf(item, w.by), policy.Terminal)}
	codeFor, terms := codeOut(operator.Queue{Pending: []operator.Item{item}}, w.by)
	if codeFor != "" || t.terminal {
		t.id, t.terms, t.code = item.ID, terms, codeFor != ""
	}
	return t
}

func (w *watcher) aim(next target) {
	changed := next.id != w.shown.id || next.terms != w.shown.terms
	w.spoiled = w.spoiled || changed && len(w.typed) > 0
	w.shown = next
}

func (w *watcher) prompt() {
	if w.keys == nil {
		return
	}
	id := display.Line(w.shown.id)
	switch {
	case w.shown.code && w.shown.scrolled:
		w.cmd.Printf("To approve %s, read it with 'show %[1]s', and type its code (hidden).\n", id)
	case w.shown.code:
		w.cmd.Printf("To approve %s, type its code (hidden).\n", id)
	case w.shown.terminal:
		w.cmd.Printf("To approve %s, type 'approve %[1]s' (weaker: no second factor).\n", id)
	}
	w.cmd.Print("Also: deny ID [NOTE], show ID, send ID, stop. Enter alone shows the queue.\n> ")
	w.echo(w.typed)
}
