package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"countersign/internal/cli"
	"countersign/internal/request/operator"
	"countersign/internal/text/display"
	"countersign/pkg/client"
	"countersign/pkg/policy"
)

// The keys that watch acts on.
const (
	ctrlC     = 3
	ctrlD     = 4
	backspace = 8
	ctrlU     = 21
	escape    = 27
	del       = 127
)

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

// typesCommand reports whether the line so far is a command. Anything else may be a code, and is not echoed.
func (w *watcher) typesCommand() bool {
	return len(w.typed) > 0 && w.typed[0] < utf8.RuneSelf && unicode.IsLetter(rune(w.typed[0]))
}

func (w *watcher) echo(keys []byte) {
	if w.typesCommand() {
		w.cmd.Print(string(keys))
	}
}

func (w *watcher) press(ctx context.Context, key byte) {
	switch {
	case key == '\r' || key == '\n':
		line, isCommand, spoiled := string(w.typed), w.typesCommand(), w.spoiled
		w.typed, w.spoiled = nil, false
		w.cmd.Println()
		w.enter(ctx, line, isCommand, spoiled)
	case key == backspace || key == del:
		w.erase()
	case key == ctrlU:
		for len(w.typed) > 0 {
			w.erase()
		}
	case key > escape && len(w.typed) < maxTyped:
		w.typed = append(w.typed, key)
		w.echo([]byte{key})
	}
}

func (w *watcher) erase() {
	w.echo([]byte("\b \b"))
	_, last := utf8.DecodeLastRune(w.typed)
	w.typed = w.typed[:len(w.typed)-last]
	w.spoiled = w.spoiled && len(w.typed) > 0
}

func (w *watcher) enter(ctx context.Context, line string, isCommand, spoiled bool) {
	var err error
	switch {
	case line == "":
		_ = w.draw(ctx) // The next update reports a screen that cannot be written.
		return
	case isCommand:
		err = w.command(ctx, line)
	default:
		err = w.enterCode(line, spoiled)
	}
	if _, printed := errors.AsType[cli.Exit](err); err != nil && !printed {
		w.cmd.Println(display.Line(err.Error()))
	}
	w.prompt()
}

func (w *watcher) enterCode(typed string, spoiled bool) error {
	code, err := parseCode(typed)
	switch {
	case spoiled:
		return errors.New("the request on screen changed while you typed, so nothing was sent; read it before typing its code")
	case w.shown.id == "":
		return errors.New("no request is on screen, so nothing was sent")
	case err != nil:
		return err
	}
	return w.approve(operator.Message{Code: code})
}

func (w *watcher) approve(m operator.Message) error {
	m.Op, m.ID, m.By = "approve", w.shown.id, w.by
	err := answer(w.cmd, w.broker, m)
	if _, printed := errors.AsType[cli.Exit](err); err == nil || printed {
		w.aim(target{})
	}
	return err
}

// command carries out a typed line. All but stop name their request, since the queue can move while one types.
func (w *watcher) command(ctx context.Context, line string) error {
	words := strings.Fields(line)
	verb := strings.ToLower(words[0])
	if verb == "stop" && len(words) == 1 {
		return w.stop(ctx)
	}
	if len(words) < 2 || len(words) > 2 && verb != "deny" || !slices.Contains([]string{"approve", "deny", "show", "send"}, verb) {
		return errors.New("that is no command, so nothing was done")
	}
	id := strings.ToLower(words[1])
	switch {
	case verb == "deny":
		return decide(w.cmd, w.broker, operator.Message{Op: "deny", ID: id, By: w.by, Note: strings.Join(words[2:], " ")}, client.Denied)
	case verb == "send":
		return w.showWhole(ctx, operator.Message{Op: "send", ID: id, By: w.by})
	case verb == "approve" && id == w.shown.id && w.shown.terminal && !w.shown.scrolled:
		return w.approve(operator.Message{Method: policy.Terminal})
	}
	// With no code to bind it, a request is approved only once it has been on screen whole.
	return w.showWhole(ctx, operator.Message{Op: "show", ID: id})
}

func (w *watcher) showWhole(ctx context.Context, m operator.Message) error {
	item, err := call[operator.Item](ctx, w.broker, m)
	if err != nil {
		return err
	}
	w.aim(w.targetOf(item))
	return cli.Print(w.cmd, nil, preview(item, width(w.screen))+"\n")
}

func (w *watcher) stop(ctx context.Context) error {
	_, err := call[operator.Switch](ctx, w.broker, operator.Message{Op: "kill", By: w.by, Reason: "stopped from watch"})
	if err != nil {
		return err
	}
	return cli.Print(w.cmd, nil, "every agent is stopped; only an administrator can clear the switch")
}
