package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/internal/text/display"
)

// redial is the pause before the next poll, when the broker was unreachable or the queue had not changed.
const redial = 250 * time.Millisecond

// The keys that watch acts on.
const (
	ctrlC     = 3
	ctrlD     = 4
	backspace = 8
	ctrlU     = 21
	del       = 127
)

func watchCommand(b broker) *cobra.Command {
	var by string
	cmd := &cobra.Command{
		Use:   "watch --approved-by NAME",
		Short: "Show the queue live, and take codes",
		Long: `Show the queue live, also across a restart of the broker.

On a terminal it shows the whole request whose code is on your phone; typing
that code approves it. A code goes only to the request that was on screen while
you typed. Ctrl-C ends it. With --json it prints one queue a line and takes no codes.`,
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

// target is what a code would approve.
type target struct{ id, terms string }

type watcher struct {
	cmd    *cobra.Command
	broker broker
	by     string
	screen *os.File // nil if the output is not a terminal
	keys   chan byte

	queue   string // as last shown
	shown   target // the request on screen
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
			w.press(key)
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
		w.queue = ""
		w.aim(target{})
		w.cmd.PrintErrf("\nWaiting for the broker: %s\n", display.Line(u.err.Error()))
		return nil
	case u.err != nil:
		return u.err
	case cli.JSON(w.cmd):
		return cli.Print(w.cmd, u.queue, "")
	}
	text := queueText(u.queue, width(w.screen))
	if text == w.queue {
		return nil
	}
	w.queue = text
	text = "\n--- " + clock(time.Now()) + " ---\n" + text
	var next target
	if id, _ := codeOut(u.queue, w.by); id != "" {
		item, err := call[operator.Item](ctx, w.broker, operator.Message{Op: "show", ID: id})
		if err != nil {
			w.queue = ""
			text += "\nCannot show the request whose code is out: " + display.Line(err.Error())
		} else {
			text += "\n\n" + preview(item, width(w.screen))
			next.id, next.terms = codeOut(operator.Queue{Pending: []operator.Item{item}}, w.by)
		}
	}
	err := cli.Print(w.cmd, nil, text)
	w.aim(next)
	w.prompt()
	return err
}

func (w *watcher) aim(next target) {
	w.spoiled = w.spoiled || next != w.shown && len(w.typed) > 0
	w.shown = next
}

func (w *watcher) prompt() {
	if w.keys != nil && w.shown.id != "" {
		w.cmd.Printf("\nTo approve %s, type its code (hidden) and Enter: ", display.Line(w.shown.id))
	}
}

func (w *watcher) press(key byte) {
	switch key {
	case '\r', '\n':
		if len(w.typed) > 0 {
			w.cmd.Println()
			w.enter()
		}
		w.typed, w.spoiled = nil, false
	case backspace, del:
		w.typed = w.typed[:max(len(w.typed)-1, 0)]
		w.spoiled = w.spoiled && len(w.typed) > 0
	case ctrlU:
		w.typed, w.spoiled = nil, false
	default:
		if len(w.typed) < maxTyped {
			w.typed = append(w.typed, key)
		}
	}
}

func (w *watcher) enter() {
	code, err := parseCode(string(w.typed))
	switch {
	case w.spoiled:
		err = errors.New("the request on screen changed while you typed, so nothing was sent; read it before typing its code")
	case w.shown.id == "":
		err = errors.New("no request is on screen, so nothing was sent")
	case err == nil:
		err = answer(w.cmd, w.broker, operator.Message{Op: "approve", ID: w.shown.id, By: w.by, Code: code})
	}
	if _, printed := errors.AsType[cli.Exit](err); err != nil && !printed {
		w.cmd.Println(display.Line(err.Error()))
		w.prompt()
	}
}

func readKeys(ctx context.Context, tty io.Reader, keys chan<- byte) {
	defer close(keys)
	var key [1]byte
	for {
		if _, err := io.ReadFull(tty, key[:]); err != nil {
			return
		}
		select {
		case keys <- key[0]:
		case <-ctx.Done():
			return
		}
	}
}

// rawScreen writes to a terminal in raw mode, where a line feed does not return the cursor.
type rawScreen struct{ io.Writer }

func (s rawScreen) Write(p []byte) (int, error) {
	if _, err := s.Writer.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n"))); err != nil {
		return 0, err
	}
	return len(p), nil
}
