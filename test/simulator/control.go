package simulator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// Received is all that reached Stripe, Slack, ntfy and the SMTP server.
type Received struct {
	Charges   []Charge       `json:"charges"`
	Refunds   []Refund       `json:"refunds"`
	Intents   []Intent       `json:"intents"`
	Transfers []Transfer     `json:"transfers"`
	Emails    []Email        `json:"emails"`
	Slack     []SlackMessage `json:"slack"`
	Ntfy      []NtfyMessage  `json:"ntfy"`
	Billing
}

// Control serves the control API under /_sim/ on both HTTP simulators. Calls about
// faults and the clock act on the one that they are sent to. It needs no credentials.
func Control(twilio *Twilio, stripe *Stripe, smtp *SMTP, slack *Slack, ntfy *Ntfy) {
	for _, s := range []*Server{&twilio.Server, &stripe.Server} {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /_sim/texts", func(w http.ResponseWriter, _ *http.Request) { answer(200, twilio.Texts("")).write(w) })
		mux.HandleFunc("GET /_sim/received", func(w http.ResponseWriter, _ *http.Request) {
			answer(200, Received{stripe.Charges(), stripe.Refunds(), stripe.Intents(), stripe.Transfers(), smtp.Emails(), slack.Messages(""), ntfy.Messages(""), stripe.Billing()}).write(w)
		})
		post(mux, "charges", func(c Charge) error {
			if c.ID == "" || c.Amount < 1 || len(c.Currency) != 3 {
				return errors.New("a charge needs id, amount in minor units, and currency")
			}
			stripe.AddCharge(c.ID, c.Amount, c.Currency)
			return stripe.EditCharge(c.ID, func(seeded *Charge) { seeded.TransferData = c.TransferData })
		})
		post(mux, "refunds", func(r Refund) error {
			if r.ID != "" {
				return stripe.SetRefundStatus(r.ID, cmp.Or(r.Status, "succeeded"))
			}
			_, err := stripe.OutsideRefund(r.Charge, r.Amount)
			return err
		})
		post(mux, "customers", func(c struct {
			ID, Email string
			Charges   []string
		}) error {
			return stripe.AddCustomer(c.ID, c.Email, c.Charges...)
		})
		post(mux, "disputes", func(d struct{ Charge string }) error { return stripe.Dispute(d.Charge) })
		post(mux, "rule", func(r struct{ Rule Rule }) error { return stripe.setRule(r.Rule) })
		post(mux, "reviews", func(r struct{ Answer Review }) error { return stripe.Review(r.Answer) })
		post(mux, "clicks", func(c struct{ User, Button, Request string }) error {
			return slack.Click(SlackTeam, c.User, c.Button, c.Request)
		})
		s.controlFaults(mux)
		s.mu.Lock()
		s.control = http.NewCrossOriginProtection().Handler(mux)
		s.mu.Unlock()
	}
}

func (s *Server) controlFaults(mux *http.ServeMux) {
	post(mux, "faults", func(f Fault) error {
		if !slices.Contains(kinds, f.Kind) || f.Status != 0 && (f.Status < 200 || f.Status > 599) {
			return fmt.Errorf("kind must be one of %v, and status between 200 and 599", kinds)
		}
		s.Arm(f)
		return nil
	})
	mux.HandleFunc("DELETE /_sim/faults", func(w http.ResponseWriter, _ *http.Request) {
		s.ClearFaults()
		w.WriteHeader(http.StatusNoContent)
	})
	post(mux, "chaos", func(c struct {
		Seed    uint64
		Percent int
	}) error {
		s.Chaos(c.Seed, c.Percent)
		return nil
	})
	post(mux, "clock", func(c struct{ Advance string }) error {
		d, err := time.ParseDuration(c.Advance)
		if err == nil {
			s.Advance(d)
		}
		return err
	})
}

// post serves a control call whose JSON body is a T.
func post[T any](mux *http.ServeMux, name string, do func(T) error) {
	mux.HandleFunc("POST /_sim/"+name, func(w http.ResponseWriter, r *http.Request) {
		var body T
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&body)
		if err == nil {
			err = do(body)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	})
}
