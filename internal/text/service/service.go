// Package service reads a policy's description of an HTTP API, and turns a call of one of its tools into a request. It does no I/O.
package service

import (
	"slices"
	"time"
)

// Service is one API. It is not changed once it has been read.
type Service struct {
	URL       string // with no slash at its end; "" for a Provider's
	Secret    string // the name of a [secret], or ""
	BasicUser string // if set, the secret is this user's password
	Provider  string // whose address and key in the config it uses, or ""
	File      string // that its tools came from, or ""
	Tools     map[string]*Tool
}

// Tool is one operation of an API.
type Tool struct {
	Description string
	Args        map[string]Arg
	Summary     Template
	Request     Endpoint
	Send        map[string]any // the body, or the query of a GET; each leaf is a Template or a constant
	Form        bool           // the body is a form, and not JSON
	Header      map[string]string

	Idempotency    string        // the header that takes a key, or ""
	IdempotencyFor time.Duration // how long the API remembers one

	Facts    *Facts
	ReadBack *ReadBack
	Reply    Reply

	Trusted, Sensitive []string
	Total              string
	Priced             bool // it sends an amount in minor units, or the currency, so its grant must name one
}

// Endpoint is a method, and a path and a query below the service's URL.
type Endpoint struct {
	Method string
	Path   Template
	Query  map[string]Template
}

// Facts is what is fetched before a call is decided.
type Facts struct {
	Request Endpoint
	Keep    []string
}

// ReadBack is how an effect is checked.
type ReadBack struct {
	Request Endpoint
	Same    map[string]any // by path in its reply: a Template or a constant

	Names []string // the placeholders in both
}

// Reply says how to read a reply.
type Reply struct {
	Refused  []int             // the statuses which prove that nothing happened
	Deferred map[string]string // fields with which the API says that it may act later
	Success  map[string]string // fields without which a reply of 2xx is an error
	ID       string            // the path of the API's name for the effect
	Keep     []string          // nil keeps all
	Minor    []string          // fields in minor units, which become decimals
	Pages    *Pages
}

// Pages says how a list goes on.
type Pages struct {
	List      string // its path
	Parameter string // of the query, which takes the cursor or else a number from 1
	Cursor    string // the path whose last value leads to the next page, or ""
	More      string // the path that is true while there is one, or ""
	Most      int
}

// Reads reports whether the tool changes nothing.
func (t *Tool) Reads() bool { return t.Request.Method == get }

// get is not taken from net/http, which the monitor must not link.
const get = "GET"

// Settles reports whether the read-back alone can show that a call took effect. It must need no result, and cover every argument that the call has.
func (t *Tool) Settles(values Values) bool {
	for name := range t.Args {
		if values[name] != nil && !slices.Contains(t.ReadBack.Names, name) {
			return false
		}
	}
	return !slices.Contains(t.ReadBack.Names, ResultPrefix+t.Reply.ID)
}
