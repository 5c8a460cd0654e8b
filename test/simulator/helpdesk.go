package simulator

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

// The helpdesk's Basic credentials.
const (
	HelpdeskUser  = "desk@shop.example/token"
	HelpdeskToken = "simulated-helpdesk-token"
)

// Helpdesk simulates the tickets of Zendesk.
type Helpdesk struct {
	URL string

	http *http.Server

	mu       sync.Mutex
	tickets  map[string]*ticket
	comments []Comment
}

type ticket struct {
	ID          int    `json:"id"`
	Subject     string `json:"subject"`
	Description string `json:"description"`
	Status      string `json:"status"`
}

// A Comment is what an agent has added to a ticket.
type Comment struct {
	Ticket string `json:"ticket"`
	Body   string `json:"plain_body"`
	Public bool   `json:"public"`
}

// NewHelpdesk starts a helpdesk on a loopback address; "" picks a free port.
func NewHelpdesk(addr string) (*Helpdesk, error) {
	l, err := listen(addr)
	if err != nil {
		return nil, err
	}
	h := &Helpdesk{URL: "http://" + l.Addr().String(), tickets: map[string]*ticket{}}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /api/v2/tickets/{id}", h.on(func(_ *http.Request, t *ticket) reply { return answer(200, map[string]any{"ticket": t}) }))
	routes.HandleFunc("GET /api/v2/tickets/{id}/comments", h.on(h.list))
	routes.HandleFunc("PUT /api/v2/tickets/{id}", h.on(h.update))
	h.http = &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	go func() { _ = h.http.Serve(l) }() // ends at Close
	return h, nil
}

// Close stops the server.
func (h *Helpdesk) Close() { _ = h.http.Close() }

// AddTicket seeds what a customer has written.
func (h *Helpdesk) AddTicket(id int, text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tickets[strconv.Itoa(id)] = &ticket{id, "Help", text, "new"}
}

// Comments returns those of every ticket, oldest first.
func (h *Helpdesk) Comments() []Comment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.comments)
}

func (h *Helpdesk) on(act func(*http.Request, *ticket) reply) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		defer h.mu.Unlock()
		user, token, _ := r.BasicAuth()
		switch t := h.tickets[r.PathValue("id")]; {
		case user != HelpdeskUser || token != HelpdeskToken:
			answer(401, map[string]string{"error": "Couldn't authenticate you"}).write(w)
		case t == nil:
			answer(404, map[string]string{"error": "RecordNotFound"}).write(w)
		default:
			act(r, t).write(w)
		}
	}
}

func (h *Helpdesk) list(r *http.Request, _ *ticket) reply {
	own := slices.DeleteFunc(append([]Comment{}, h.comments...), func(c Comment) bool { return c.Ticket != r.PathValue("id") })
	return answer(200, map[string]any{"comments": own, "meta": map[string]any{"has_more": false}})
}

func (h *Helpdesk) update(r *http.Request, t *ticket) reply {
	var change struct {
		Ticket struct {
			Status  string
			Comment struct {
				Body   string
				Public *bool
			}
		}
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&change); err != nil || change.Ticket.Comment.Body == "" {
		return answer(422, map[string]string{"error": "RecordInvalid"})
	}
	comment := change.Ticket.Comment
	h.comments = append(h.comments, Comment{r.PathValue("id"), comment.Body, comment.Public == nil || *comment.Public})
	if change.Ticket.Status != "" {
		t.Status = change.Ticket.Status
	}
	return answer(200, map[string]any{"ticket": t})
}
