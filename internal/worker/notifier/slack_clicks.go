package notifier

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"github.com/slack-go/slack"
	"github.com/slack-go/slack/socketmode"

	"countersign/internal/worker/notice"
	"countersign/internal/worker/rpc"
)

var (
	// NextClick waits for a button to be pressed, or for the connection to change. The first call connects.
	NextClick = rpc.Method[struct{}, Heard]{Name: "next click"}
	// Reply tells whoever clicked, and nobody else, what came of it.
	Reply = rpc.Method[Answer, struct{}]{Name: "reply"}
)

// Heard is a click or, without one, the state of the connection.
type Heard struct {
	Click   *notice.Click
	Trouble string // why there is no connection, or ""
}

// Answer is the broker's words about a click.
type Answer struct {
	Click notice.Click
	Text  string
}

const (
	maxWaitingClicks = 256
	// reconnectAfter is the pause after Slack has refused the app's token. The library retries other failures itself.
	reconnectAfter = time.Minute
)

// listener keeps a Socket Mode connection, which needs no public address.
type listener struct {
	once  sync.Once
	heard chan Heard
}

func (s *Slack) nextClick(ctx context.Context, _ struct{}) (Heard, error) {
	s.listener.once.Do(func() {
		s.listener.heard = make(chan Heard, maxWaitingClicks)
		go s.listen()
	})
	select {
	case heard := <-s.listener.heard:
		return heard, nil
	case <-ctx.Done():
		return Heard{}, ctx.Err()
	}
}

// listen runs for as long as the worker does.
func (s *Slack) listen() {
	// The library's own log could hold the socket's address, which is a credential.
	client := socketmode.New(s.api, socketmode.OptionLog(log.New(io.Discard, "", 0)), socketmode.OptionDialer(&websocket.Dialer{HandshakeTimeout: 15 * time.Second}))
	go func() {
		for event := range client.Events {
			s.take(client, event)
		}
	}()
	for {
		err := client.Run()
		s.pass(Heard{Trouble: fmt.Sprintf("Slack refuses app_token (%.60v)", err)})
		time.Sleep(reconnectAfter)
	}
}

func (s *Slack) take(client *socketmode.Client, event socketmode.Event) {
	// Slack wants an acknowledgement within three seconds, so that comes before the work.
	if event.Request != nil && event.Request.EnvelopeID != "" {
		_ = client.Ack(*event.Request) // At worst Slack sends it again, which changes nothing.
	}
	switch event.Type {
	case socketmode.EventTypeConnected:
		s.pass(Heard{})
	case socketmode.EventTypeConnectionError:
		s.pass(Heard{Trouble: "Slack is out of reach"})
	}
	pressed, ok := event.Data.(slack.InteractionCallback)
	if !ok || pressed.Type != slack.InteractionTypeBlockActions {
		return
	}
	for _, action := range pressed.ActionCallback.BlockActions {
		button := notice.Button(action.ActionID)
		if button == notice.Approve || button == notice.Deny || button == notice.Stop {
			s.pass(Heard{Click: &notice.Click{Team: pressed.Team.ID, User: pressed.User.ID, Button: button, Request: action.Value, Channel: pressed.Channel.ID}})
		}
	}
}

func (s *Slack) pass(h Heard) {
	select {
	case s.listener.heard <- h:
	default:
		slog.Warn("too many of Slack's clicks are waiting, so one is dropped")
	}
}

func (s *Slack) reply(ctx context.Context, a Answer) (struct{}, error) {
	section := slack.NewSectionBlock(plainText(a.Text), nil, nil)
	_, err := s.api.PostEphemeralContext(ctx, a.Click.Channel, a.Click.User, slack.MsgOptionText("Countersign", true), slack.MsgOptionBlocks(section))
	return struct{}{}, err
}
