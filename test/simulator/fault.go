package simulator

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"path"
	"strings"
	"sync"
)

// Kind says what a [Fault] does to a call.
type Kind string

// Refuse and DropRequest strike before the provider sees the call. The others strike
// during execution: Stripe stores the outcome under the idempotency key, and answers
// 409 to that key while the call is held.
const (
	Refuse      Kind = "refuse"       // answer Status (default 429) without acting
	DropRequest Kind = "drop_request" // close the connection without acting
	DropReply   Kind = "drop_reply"   // act, then close the connection
	FailBefore  Kind = "fail_before"  // answer Status (default 500) without acting
	FailAfter   Kind = "fail_after"   // act, then answer Status (default 500)
	HoldBefore  Kind = "hold_before"  // wait for Release, then act, even if the caller has gone
	HoldAfter   Kind = "hold_after"   // act, then wait for Release
)

var kinds = []Kind{Refuse, DropRequest, DropReply, FailBefore, FailAfter, HoldBefore, HoldAfter}

// A Fault spoils some calls to one HTTP simulator.
type Fault struct {
	Kind Kind `json:"kind"`
	// Method and Path select calls; empty selects all. Path is matched against the end of
	// the call's path, and * stands for one segment: "/VerificationCheck", "/v1/refunds/*".
	Method string `json:"method"`
	Path   string `json:"path"`
	// Skip lets that many selected calls pass first.
	Skip int `json:"skip"`
	// Times is how many calls to spoil: 0 means one, and a negative number all.
	Times int `json:"times"`
	// Status, Code and Message shape the error. Code is such as "60203" or "lock_timeout".
	Status  int    `json:"status"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Armed is a fault that has been added to a simulator, and waits for a call that matches.
type Armed struct {
	fault             Fault
	reached, released chan struct{}
	reach, release    func()
}

func newArmed(f Fault) *Armed {
	a := &Armed{fault: f, reached: make(chan struct{}), released: make(chan struct{})}
	a.fault.Times = cmp.Or(f.Times, 1)
	a.reach = sync.OnceFunc(func() { close(a.reached) })
	a.release = sync.OnceFunc(func() { close(a.released) })
	return a
}

// Reached is closed once the fault has first struck, which for some kinds is after acting.
func (a *Armed) Reached() <-chan struct{} { return a.reached }

// Release lets held calls go on, and disarms the fault.
func (a *Armed) Release() { a.release() }

// consume reports whether the fault applies to a call, and counts the call against Skip or Times.
func (a *Armed) consume(r *http.Request) bool {
	select {
	case <-a.released:
		return false
	default:
	}
	f := &a.fault
	if f.Times == 0 || !matches(f.Method, f.Path, r.Method, r.URL.Path) {
		return false
	}
	if f.Skip > 0 {
		f.Skip--
		return false
	}
	f.Times--
	return true
}

// Arm adds a fault. A call meets only the earliest armed fault that applies to it.
func (s *Server) Arm(f Fault) *Armed {
	defer s.lock()()
	a := newArmed(f)
	s.faults = append(s.faults, a)
	return a
}

// Chaos spoils about percent of all calls with a dropped request or reply, a 429, or a
// 500 with or without its effect. The seed fixes the sequence; 0 percent turns it off.
func (s *Server) Chaos(seed uint64, percent int) {
	defer s.lock()()
	dice := rand.New(rand.NewPCG(seed, 0))
	choices := []Kind{Refuse, DropRequest, DropReply, FailBefore, FailAfter}
	s.chaos = func() *Armed {
		if dice.IntN(100) >= percent {
			return nil
		}
		return newArmed(Fault{Kind: choices[dice.IntN(len(choices))]})
	}
}

// ClearFaults releases every fault and ends chaos.
func (s *Server) ClearFaults() {
	defer s.lock()()
	for _, a := range s.faults {
		a.Release()
	}
	s.faults, s.chaos = nil, nil
}

func matches(method, pattern, gotMethod, gotPath string) bool {
	if method != "" && !strings.EqualFold(method, gotMethod) {
		return false
	}
	if pattern == "" {
		return true
	}
	pattern = strings.TrimPrefix(pattern, "/")
	segments := strings.Split(gotPath, "/")
	tail := segments[max(0, len(segments)-1-strings.Count(pattern, "/")):]
	ok, _ := path.Match(pattern, strings.Join(tail, "/")) // a malformed pattern matches nothing
	return ok
}

// arrive counts a call and picks its fault, or nil.
func (s *Server) arrive(r *http.Request) *Armed {
	defer s.lock()()
	s.calls[[2]string{r.Method, r.URL.Path}]++
	for _, a := range s.faults {
		applies := a.consume(r)
		if applies {
			return a
		}
	}
	if s.chaos != nil {
		return s.chaos()
	}
	return nil
}

// answerWithFault answers a call, spoiled by the fault unless that is nil.
func (s *Server) answerWithFault(a *Armed, r *http.Request) reply {
	act := func() reply { return s.act(r) }
	if a == nil {
		return s.provider.admit(r, act)
	}
	defer a.reach()
	switch a.fault.Kind {
	case Refuse:
		return s.injected(a, http.StatusTooManyRequests)
	case DropRequest:
		panic(http.ErrAbortHandler)
	case DropReply:
		s.provider.admit(r, act)
		panic(http.ErrAbortHandler)
	}
	executed := false
	rep := s.provider.admit(r, func() reply {
		executed = true
		return s.spoil(a, act)
	})
	if !executed { // The reply was replayed or refused. The call has consumed the fault, so spoil that reply.
		return s.spoil(a, func() reply { return rep })
	}
	return rep
}

func (s *Server) spoil(a *Armed, act func() reply) reply {
	switch a.fault.Kind {
	case HoldBefore:
		s.hold(a)
		return act()
	case HoldAfter:
		defer s.hold(a)
		return act()
	case FailAfter:
		act()
	}
	return s.injected(a, http.StatusInternalServerError)
}

func (s *Server) injected(a *Armed, status int) reply {
	return s.provider.failure(cmp.Or(a.fault.Status, status), a.fault.Code, cmp.Or(a.fault.Message, "Simulated fault"))
}

func (s *Server) hold(a *Armed) {
	a.reach()
	select {
	case <-a.released:
	case <-s.closed:
		panic(http.ErrAbortHandler)
	}
}
