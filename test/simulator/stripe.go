package simulator

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const keyLifetime = 24 * time.Hour

// Stripe simulates charges, payment intents, refunds and transfers, and the billing that a support desk touches.
type Stripe struct {
	Server
	options StripeOptions
	objects map[string]stored
	order   map[string][]stored // by kind of object, oldest first
	keys    map[string]*keyUse
	held    []*heldCall // oldest first
}

// StripeOptions changes how later calls turn out.
type StripeOptions struct {
	RefundStatus     string // a new refund's status; "" means succeeded
	OverRefundCode   bool   // an over-refund carries the code amount_too_large
	BalanceExhausted bool   // transfers fail with balance_insufficient
	Rule             Rule   // the account's approval rule, for every payment
}

// keyUse is the first use of an idempotency key. Its reply is nil while in flight.
type keyUse struct {
	request string
	at      time.Time
	reply   *reply
}

// NewStripe starts an empty Stripe simulator on a loopback address; "" picks a free port.
func NewStripe(addr string) (*Stripe, error) {
	s := &Stripe{objects: map[string]stored{}, order: map[string][]stored{}, keys: map[string]*keyUse{}}
	routes := []route{
		{"POST", "/v1/refunds", s.accepting(s.withRule(s.createRefund), "charge payment_intent amount currency reason")},
		{"POST", "/v1/transfers", s.accepting(s.withRule(s.createTransfer), "amount currency destination description transfer_group")},
		{"POST", "/v1/payment_intents", s.accepting(s.withRule(s.createIntent), "amount currency customer payment_method confirm off_session "+
			"description payment_method_types automatic_payment_methods error_on_requires_action return_url")},
		{"GET", "/v1/balance", func(*http.Request, string) reply {
			return answer(200, map[string]any{"object": "balance", "livemode": false, "available": []any{}, "pending": []any{}})
		}},
	}
	for _, kind := range []string{"charge", "payment_intent", "refund", "transfer", "customer", "payment_method", "account"} {
		routes = append(routes, route{"GET", "/v1/" + kind + "s/*", s.accepting(s.get(kind), "")})
	}
	for kind, filters := range map[string]string{
		"charge": "customer payment_intent", "payment_intent": "customer", "refund": "charge payment_intent",
		"transfer": "destination transfer_group", "payment_method": "customer type",
	} {
		routes = append(routes, route{"GET", "/v1/" + kind + "s", s.accepting(s.list(kind), filters+" created limit starting_after")})
	}
	if err := s.start(addr, s, append(routes, s.billingRoutes()...)); err != nil {
		return nil, err
	}
	return s, nil
}

// Configure replaces the options.
func (s *Stripe) Configure(o StripeOptions) {
	defer s.lock()()
	s.options = o
}

func (s *Stripe) admit(r *http.Request, execute func() reply) reply {
	if user, _, _ := r.BasicAuth(); user != StripeKey && r.Header.Get("Authorization") != "Bearer "+StripeKey {
		return s.failure(401, "", "Invalid API Key provided")
	}
	key := r.Header.Get("Idempotency-Key")
	if key == "" || r.Method != http.MethodPost {
		return execute()
	}
	use, rep := s.claimKey(key, r.URL.Path+"?"+r.Form.Encode())
	if use == nil {
		return rep
	}
	rep = execute()
	defer s.lock()()
	use.reply = &rep
	if rep.invalid {
		delete(s.keys, key)
	}
	return rep
}

// claimKey reserves a free key, or returns nil and the answer to a taken one.
func (s *Stripe) claimKey(key, request string) (*keyUse, reply) {
	defer s.lock()()
	use := s.keys[key]
	switch {
	case use == nil || s.now().Sub(use.at) >= keyLifetime:
		s.keys[key] = &keyUse{request: request, at: s.now()}
		return s.keys[key], reply{}
	case use.request != request:
		return nil, stripeError{Type: "idempotency_error", Message: "This key was first used with other parameters"}.reply(400)
	case use.reply == nil:
		return nil, s.failure(409, "idempotency_key_in_use", "Another request with this key is in progress")
	}
	rep := *use.reply
	rep.replayed = true
	return nil, rep
}

type stripeError struct {
	Type        string  `json:"type"`
	Code        string  `json:"code,omitempty"`
	DeclineCode string  `json:"decline_code,omitempty"`
	Param       string  `json:"param,omitempty"`
	Message     string  `json:"message"`
	Intent      *Intent `json:"payment_intent,omitempty"`
}

func (e stripeError) reply(status int) reply {
	e.Type = cmp.Or(e.Type, "invalid_request_error")
	return answer(status, map[string]any{"error": e})
}

func (s *Stripe) failure(status int, code, message string) reply {
	e := stripeError{Code: code, Message: message}
	switch {
	case status >= 500:
		e.Type = "api_error"
	case status == 402:
		e.Type = "card_error"
	case status == 429:
		e.Code = cmp.Or(code, "rate_limit")
	}
	return e.reply(status)
}

func invalid(code, param string) reply {
	rep := stripeError{Code: code, Param: param, Message: "Invalid or missing parameter: " + param}.reply(400)
	rep.invalid = true
	return rep
}

func missing(status int, param, id string) reply {
	return stripeError{Code: "resource_missing", Param: param, Message: "No such object: '" + id + "'"}.reply(status)
}

// accepting refuses unknown parameters and oversized metadata, as Stripe does.
func (s *Stripe) accepting(act func(*http.Request, string) reply, params string) func(*http.Request, string) reply {
	known := strings.Fields(params)
	return func(r *http.Request, id string) reply {
		for param := range r.Form {
			name, _, _ := strings.Cut(param, "[")
			if !slices.Contains(known, name) && name != "expand" && (name != "metadata" || r.Method != http.MethodPost) {
				return invalid("parameter_unknown", param)
			}
		}
		pairs := metadata(r)
		for name, value := range pairs {
			if len(pairs) > 50 || len(name) > 40 || len(value) > 500 {
				return invalid("", "metadata")
			}
		}
		return act(r, id)
	}
}

func metadata(r *http.Request) map[string]string { return nested(r, "metadata") }

func nested(r *http.Request, key string) map[string]string {
	pairs := map[string]string{}
	for param := range r.Form {
		if name, ok := strings.CutPrefix(param, key+"["); ok {
			pairs[strings.TrimSuffix(name, "]")] = r.Form.Get(param)
		}
	}
	return pairs
}

func fields(o stored) map[string]any {
	var m map[string]any
	decoder := json.NewDecoder(strings.NewReader(string(answer(200, o).body)))
	decoder.UseNumber() // money is never a float
	if err := decoder.Decode(&m); err != nil {
		panic(err) // just encoded
	}
	return m
}

// render returns o with the IDs that r asks to expand replaced by their objects, one level deep.
func (s *Stripe) render(r *http.Request, o stored) map[string]any {
	m := fields(o)
	for param, names := range r.Form {
		if !strings.HasPrefix(param, "expand[") {
			continue
		}
		for _, name := range names {
			name = strings.TrimPrefix(name, "data.")
			if id, _ := m[name].(string); s.objects[id] != nil {
				m[name] = s.objects[id]
			}
		}
	}
	return m
}

func (s *Stripe) get(kind string) func(*http.Request, string) reply {
	return func(r *http.Request, id string) reply {
		o := s.objects[id]
		if o == nil || o.head().Kind != kind {
			return missing(404, "id", id)
		}
		return answer(200, s.render(r, o))
	}
}

func (s *Stripe) list(kind string) func(*http.Request, string) reply {
	return func(r *http.Request, _ string) reply {
		limit, err := strconv.Atoi(cmp.Or(r.Form.Get("limit"), "10"))
		if err != nil || limit < 1 || limit > 100 {
			return invalid("parameter_invalid_integer", "limit")
		}
		all := s.order[kind]
		if after := r.Form.Get("starting_after"); after != "" {
			i := slices.Index(all, s.objects[after])
			if i < 0 {
				return missing(400, "starting_after", after)
			}
			all = all[:i]
		}
		page, more := []any{}, false
		for _, o := range slices.Backward(all) {
			if !selected(r, o) {
				continue
			}
			if len(page) == limit {
				more = true
				break
			}
			page = append(page, s.render(r, o))
		}
		return answer(200, map[string]any{"object": "list", "url": r.URL.Path, "data": page, "has_more": more})
	}
}

func selected(r *http.Request, o stored) bool {
	for param := range r.Form {
		want := r.Form.Get(param)
		at, _ := strconv.ParseInt(want, 10, 64) // used only by the created filters
		created, ok := o.head().Created, true
		switch param {
		case "charge", "payment_intent", "customer", "destination", "transfer_group", "type", "email":
			ok = fields(o)[param] == want
		case "created":
			ok = created == at
		case "created[gt]":
			ok = created > at
		case "created[gte]":
			ok = created >= at
		case "created[lt]":
			ok = created < at
		case "created[lte]":
			ok = created <= at
		}
		if !ok {
			return false
		}
	}
	return true
}
