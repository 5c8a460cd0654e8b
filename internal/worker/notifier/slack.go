package notifier

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/slack-go/slack"

	"countersign/internal/worker/notice"
	"countersign/internal/worker/rpc"
)

// SlackSettings are a Slack app's tokens.
type SlackSettings struct {
	BotToken, AppToken string
	BaseURL            string // of a simulator, or ""
}

// Slack sends notices as direct messages.
type Slack struct {
	api      *slack.Client
	listener listener
}

// NewSlack checks the settings. It contacts nobody.
func NewSlack(s SlackSettings) (*Slack, error) {
	switch {
	case !strings.HasPrefix(s.BotToken, "xoxb-"):
		return nil, errors.New("bot_token must hold the app's Bot User OAuth Token, which starts with xoxb-")
	case !strings.HasPrefix(s.AppToken, "xapp-"):
		return nil, errors.New("app_token must hold an app-level token with connections:write, which starts with xapp-")
	}
	options := []slack.Option{slack.OptionAppLevelToken(s.AppToken), slack.OptionHTTPClient(newClient())}
	if s.BaseURL != "" {
		options = append(options, slack.OptionAPIURL(s.BaseURL+"/api/"))
	}
	return &Slack{api: slack.New(s.BotToken, options...)}, nil
}

// Team asks Slack which workspace the bot token is for.
func (s *Slack) Team(ctx context.Context) (string, error) {
	who, err := s.api.AuthTestContext(ctx)
	if err != nil {
		return "", err
	}
	return who.TeamID, nil
}

// Handlers returns all that Slack's worker answers.
func (s *Slack) Handlers() []rpc.Handler {
	return append(Serve(s), NextClick.Handle(s.nextClick), Reply.Handle(s.reply))
}

// Send implements notice.Sender. A Ref is the message's channel and timestamp.
func (s *Slack) Send(ctx context.Context, n notice.Notice) (string, error) {
	// The text is what a phone's lock screen shows. It is parsed as markup, so it has none of the agent's words.
	options := []slack.MsgOption{
		slack.MsgOptionText(n.Title, true), slack.MsgOptionBlocks(blocks(n)...), slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl(),
	}
	if channel, timestamp, found := strings.Cut(n.Ref, " "); found {
		_, _, _, err := s.api.UpdateMessageContext(ctx, channel, timestamp, options...)
		return "", slackFailure(err)
	}
	channel, timestamp, err := s.api.PostMessageContext(ctx, n.To, options...)
	if err != nil {
		return "", slackFailure(err)
	}
	return channel + " " + timestamp, nil
}

// slackFailure marks Slack's definite refusals.
func slackFailure(err error) error {
	refusal, refused := errors.AsType[slack.SlackErrorResponse](err)
	switch refusal.Err {
	case "internal_error", "fatal_error", "service_unavailable", "request_timeout", "ratelimited", "rate_limited":
		return err
	}
	if refused {
		return fmt.Errorf("%w: Slack says %.60s", notice.ErrRefused, refusal.Err)
	}
	return err
}

// plainText is the only kind of text in a block, since Slack makes no link, mention or markup of it.
func plainText(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.PlainTextType, text, false, false)
}

func blocks(n notice.Notice) []slack.Block {
	section := func(text string) slack.Block { return slack.NewSectionBlock(plainText(text), nil, nil) }
	all := []slack.Block{slack.NewHeaderBlock(plainText(n.Title)), section(n.Text)}
	if n.Details != "" {
		all = append(all, section(n.Details))
	}
	if n.Outcome != "" {
		return append(all, section(n.Outcome))
	}

	button := func(id notice.Button, label string) *slack.ButtonBlockElement {
		return slack.NewButtonBlockElement(string(id), n.Request, plainText(label))
	}
	var buttons []slack.BlockElement
	if n.Link != "" {
		buttons = append(buttons, button("open", "Review and approve").WithURL(n.Link).WithStyle(slack.StylePrimary))
	}
	if n.MayApprove {
		buttons = append(buttons, button(notice.Approve, "Approve here (weaker: no second factor)"))
	}
	confirm := slack.NewConfirmationBlockObject(plainText("Stop every agent?"),
		plainText("This engages the kill switch, and ends all that waits. Only an administrator can clear it."), plainText("Stop"), plainText("Cancel"))
	buttons = append(buttons, button(notice.Deny, "Deny"), button(notice.Stop, "Stop all agents").WithStyle(slack.StyleDanger).WithConfirm(confirm))
	return append(all, slack.NewActionBlock("countersign", buttons...))
}
