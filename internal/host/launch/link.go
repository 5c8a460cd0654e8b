package launch

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"countersign/internal/request/attach"
	"countersign/internal/request/reasons"
	"countersign/internal/request/wire"
	"countersign/pkg/action"
)

const (
	// awayFor is how long an agent may run without a broker, and so without the switch. It is enough for a restart.
	awayFor    = 30 * time.Second
	retryEvery = 200 * time.Millisecond
)

// link is a sandbox's tie to the broker.
type link struct {
	broker    string
	socket    *os.File
	authority string
	held      func(id string)
}

// keep has the broker serve the sandbox's proxy, also across a restart. It returns why the agent must be stopped, or nil when ctx ends.
func (l link) keep(ctx context.Context) error {
	lastSeen := time.Now()
	for ctx.Err() == nil {
		attached, err := l.attach(ctx)
		if attached {
			lastSeen = time.Now()
		}
		if refusal, ok := errors.AsType[*wire.Error](err); ok && (attached || refusal.Status == "denied") {
			return refusal
		}
		// guard "run: an agent does not outlast its broker"
		if time.Since(lastSeen) > awayFor {
			return wire.Errorf(reasons.BrokerDown, "the broker has been away for %s, so the switch could not stop it", awayFor)
		}
		time.Sleep(retryEvery)
	}
	return nil
}

// attach returns when the connection ends, and reports whether the broker had taken it.
func (l link) attach(ctx context.Context) (attached bool, err error) {
	m := message("attach")
	m.Args = action.Args{"authority": {l.authority}}
	opening, cancel := context.WithTimeout(ctx, awayFor)
	defer cancel()
	conn, err := wire.Open(opening, l.broker, wire.AgentSocket, m, &struct{}{})
	if err != nil {
		return false, err
	}
	defer conn.Close()
	_ = wire.SendFile(conn, l.socket) // If that fails, the broker may still have said why.

	for events := json.NewDecoder(conn); ; {
		var e attach.Event
		if err := events.Decode(&e); err != nil {
			return true, err
		}
		if e.Stop != nil {
			return true, e.Stop
		}
		l.held(e.Held)
	}
}
