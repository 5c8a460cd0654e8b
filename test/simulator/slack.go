package simulator

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

// Slack simulates one workspace: direct messages from a bot, and clicks over Socket Mode.
type Slack struct {
	URL string

	http *http.Server

	mu       sync.Mutex
	messages []*SlackMessage
	sockets  []*websocket.Conn
	acks     map[string]chan struct{} // by envelope
	failures []string                 // the errors of the next calls that post
}

// SlackMessage is a message as its recipient sees it now.
type SlackMessage struct {
	User      string       `json:"user"`
	Channel   string       `json:"channel"`
	Timestamp string       `json:"ts"`
	Text      string       `json:"text"` // for a lock screen
	Blocks    []SlackBlock `json:"blocks"`
	Ephemeral bool         `json:"ephemeral,omitempty"`
	Unfurls   bool         `json:"unfurls,omitempty"` // Slack would fetch the links in it
	Updates   int          `json:"updates,omitempty"`
}

// SlackBlock is a block, or a button in one.
type SlackBlock struct {
	Type string `json:"type"`
	Text struct {
		Type string `json:"type"`
		Text string `json:"text"`
	} `json:"text"`
	Elements []SlackBlock `json:"elements,omitempty"`
	ActionID string       `json:"action_id,omitempty"`
	Value    string       `json:"value,omitempty"`
	URL      string       `json:"url,omitempty"`
}

// Words returns the text of a message's blocks, with each button in brackets.
func (m SlackMessage) Words() string {
	var lines []string
	for _, b := range m.Blocks {
		line := b.Text.Text
		for _, button := range b.Elements {
			line += "[" + button.Text.Text + "] "
		}
		lines = append(lines, strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n")
}

// NewSlack starts a Slack simulator on a loopback address; "" picks a free port.
func NewSlack(addr string) (*Slack, error) {
	l, err := listen(addr)
	if err != nil {
		return nil, err
	}
	s := &Slack{URL: "http://" + l.Addr().String(), acks: map[string]chan struct{}{}}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /api/{method}", s.call)
	routes.HandleFunc("GET /socket", s.socket)
	s.http = &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.http.Serve(l) }() // ends at Close
	return s, nil
}

// Close stops the server.
func (s *Slack) Close() {
	_ = s.http.Close()
	s.Disconnect()
}

// Disconnect drops every socket, as Slack does every few hours.
func (s *Slack) Disconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.sockets {
		_ = conn.Close()
	}
	s.sockets = nil
}

// Sockets counts the open connections.
func (s *Slack) Sockets() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sockets)
}

// Fail has the next calls that post or update a message answer with these errors, such as "channel_not_found".
func (s *Slack) Fail(codes ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = codes
}

// Messages returns what a user has been sent, or with "" what anyone has.
func (s *Slack) Messages(user string) (all []SlackMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.messages {
		if user == "" || m.User == user {
			all = append(all, *m)
		}
	}
	return all
}

// call answers the Web API, which reports an error with the status 200.
func (s *Slack) call(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	method, want := r.PathValue("method"), SlackBotToken
	if method == "apps.connections.open" {
		want = SlackAppToken
	}
	result, err := map[string]any{}, errors.New("invalid_auth")
	if r.FormValue("token") == want || r.Header.Get("Authorization") == "Bearer "+want {
		result, err = s.act(method, r)
	}
	if err != nil {
		result = map[string]any{"error": err.Error()}
	}
	result["ok"] = err == nil
	answer(http.StatusOK, result).write(w)
}

func (s *Slack) act(method string, r *http.Request) (map[string]any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch method {
	case "auth.test":
		return map[string]any{"team_id": SlackTeam}, nil
	case "apps.connections.open":
		return map[string]any{"url": "ws" + strings.TrimPrefix(s.URL, "http") + "/socket"}, nil
	case "chat.postMessage", "chat.postEphemeral", "chat.update":
	default:
		return nil, errors.New("unknown_method")
	}
	if len(s.failures) > 0 {
		code := s.failures[0]
		s.failures = s.failures[1:]
		return nil, errors.New(code)
	}
	channel := r.FormValue("channel")
	m := SlackMessage{Text: r.FormValue("text"), Channel: channel, Timestamp: fmt.Sprintf("1700000000.%06d", len(s.messages))}
	if json.Unmarshal([]byte(r.FormValue("blocks")), &m.Blocks) != nil || !validBlocks(m.Blocks) {
		return nil, errors.New("invalid_blocks")
	}
	switch method {
	case "chat.postMessage": // A user's id stands for their conversation with the bot.
		m.User, m.Channel = channel, "D"+channel
		m.Unfurls = r.FormValue("unfurl_links") != "false" || r.FormValue("unfurl_media") != "false"
	case "chat.postEphemeral":
		m.User, m.Ephemeral = r.FormValue("user"), true
	default:
		i := slices.IndexFunc(s.messages, func(old *SlackMessage) bool { return old.Channel == channel && old.Timestamp == r.FormValue("ts") })
		if i < 0 {
			return nil, errors.New("message_not_found")
		}
		old := s.messages[i]
		old.Text, old.Blocks = m.Text, m.Blocks
		old.Updates++
		return map[string]any{"channel": old.Channel, "ts": old.Timestamp}, nil
	}
	s.messages = append(s.messages, &m)
	return map[string]any{"channel": m.Channel, "ts": m.Timestamp, "message_ts": m.Timestamp}, nil
}

// validBlocks applies Slack's limits on the length of text.
func validBlocks(blocks []SlackBlock) bool {
	most := map[string]int{"header": 150, "section": 3000, "button": 75}
	return len(blocks) <= 50 && !slices.ContainsFunc(blocks, func(b SlackBlock) bool {
		if b.Type == "actions" {
			return !validBlocks(b.Elements)
		}
		return b.Text.Text == "" || len([]rune(b.Text.Text)) > most[b.Type]
	})
}

func (s *Slack) socket(w http.ResponseWriter, r *http.Request) {
	upgrader := websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	s.mu.Lock()
	_ = conn.WriteJSON(map[string]string{"type": "hello"}) // A failure shows in the first read.
	s.sockets = append(s.sockets, conn)
	s.mu.Unlock()
	done := make(chan struct{})
	defer close(done)
	go ping(conn, done)
	for {
		var ack struct {
			Envelope string `json:"envelope_id"`
		}
		err := conn.ReadJSON(&ack)
		s.mu.Lock()
		if acked := s.acks[ack.Envelope]; acked != nil {
			close(acked)
			delete(s.acks, ack.Envelope)
		}
		if err != nil {
			s.sockets = slices.DeleteFunc(s.sockets, func(c *websocket.Conn) bool { return c == conn })
		}
		s.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// ping keeps a client from taking its connection for dead.
func ping(conn *websocket.Conn, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(10 * time.Second):
			_ = conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(time.Second))
		}
	}
}

// Click sends a press of a button over the newest socket, and waits for its acknowledgement.
func (s *Slack) Click(team, user, button, value string) error {
	envelope, acked := newID(""), make(chan struct{})
	payload := map[string]any{
		"type": "block_actions", "team": map[string]string{"id": team}, "user": map[string]string{"id": user}, "channel": map[string]string{"id": "D" + user},
		"actions": []map[string]string{{"type": "button", "block_id": "countersign", "action_id": button, "value": value}},
	}
	err := errors.New("no app is connected")
	s.mu.Lock()
	if len(s.sockets) > 0 {
		s.acks[envelope] = acked
		err = s.sockets[len(s.sockets)-1].WriteJSON(map[string]any{"type": "interactive", "envelope_id": envelope, "payload": payload})
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case <-acked:
		return nil
	case <-time.After(time.Minute):
		return errors.New("the click was not acknowledged")
	}
}
