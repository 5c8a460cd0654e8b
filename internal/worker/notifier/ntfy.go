package notifier

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"countersign/internal/worker/notice"
)

// Ntfy publishes notices to topics of one server.
type Ntfy struct{ URL, Token string }

// Send implements notice.Sender. It publishes as JSON, so that no text of the agent's is in a header or a path.
func (s Ntfy) Send(ctx context.Context, n notice.Notice) (string, error) {
	const highPriority = 4
	message := map[string]any{"topic": n.To, "title": n.Title, "message": plain(n), "priority": highPriority}
	if n.Link != "" {
		message["click"] = n.Link
	}
	body, _ := json.Marshal(message) // It holds only strings and a number.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	if s.Token != "" {
		request.Header.Set("Authorization", "Bearer "+s.Token)
	}
	client := newClient()
	defer client.CloseIdleConnections()
	response, err := client.Do(request)
	if e, ok := errors.AsType[*url.Error](err); ok {
		return "", e.Err
	}
	if err != nil {
		return "", err
	}
	_ = response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		return "", nil
	case status == http.StatusTooManyRequests || status >= 500:
		return "", fmt.Errorf("ntfy answered %d", status)
	default:
		return "", fmt.Errorf("%w: ntfy answered %d", notice.ErrRefused, status)
	}
}
