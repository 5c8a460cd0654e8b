package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"countersign/internal/monitor/latch"
	"countersign/internal/request"
	"countersign/internal/request/operator"
	"countersign/internal/text/display"
)

const (
	// engageWithin is how long kill waits for the ledger before it settles for what it has.
	engageWithin = 2 * time.Second
	// maxReason keeps several switches within the latch.
	maxReason = 500
)

// Engaged is how far a kill got.
type Engaged struct {
	operator.Switch
	Obstacle error // why the switch is not in the log yet, if it is not
}

// Engage is kill. The switch holds from its first write, which goes to a latch and needs no lock that
// a request can hold. Engage then has the switch moved into the log, ahead of all waiting writes.
// It opens the ledger for itself, and so shares no connection or queue with a broker, even inside one.
//
// If check is not nil and the ledger can be read, an error from check stops it before anything is engaged.
// Whatever becomes of the ledger, it returns within engageWithin and the time to write this host's latch.
func Engage(o Options, s operator.Switch, peer request.Peer, check func(*ReadTx) error) (Engaged, error) {
	s.Reason = display.Cut(s.Reason, maxReason)
	s.Since = time.Now().UTC().Truncate(time.Millisecond)
	o.Create, o.urgent = false, true
	o.Patience = engageWithin * 3 / 4 // A step that is held up then ends by itself, in time.
	entry := latch.Entry{Switch: s, Peer: &peer}

	// The ledger may hang at any step, so it is used from a goroutine that tells of each.
	steps := make(chan progress, 2)
	ctx, cancel := context.WithTimeout(context.Background(), engageWithin)
	defer cancel()
	go func() {
		defer close(steps)
		engageInLedger(ctx, o, entry, check, steps)
	}()
	last := lastProgress(ctx, steps)
	if last.refusal != nil {
		return Engaged{}, last.refusal
	}
	if last.holds {
		return last.Engaged, nil
	}

	entry.Latched = true
	err := latch.Add(o.StateDir, entry)
	if errors.Is(err, latch.ErrFull) {
		entry.Subject = Everyone
		err = latch.Replace(o.StateDir, entry)
	}
	if err != nil {
		return Engaged{}, fmt.Errorf("NOTHING IS STOPPED: neither the ledger nor the latch can be written (%w); stop the broker's process", err)
	}
	return Engaged{entry.Switch, last.Obstacle}, nil
}

// Engage is the function Engage, for the ledger that l has open. It uses nothing of l but its options.
func (l *Ledger) Engage(s operator.Switch, peer request.Peer) (Engaged, error) {
	return Engage(l.options, s, peer, nil)
}

// progress is what one step of a kill came to.
type progress struct {
	Engaged
	holds   bool // the switch is in a latch or the ledger
	refusal error
}

var errSlow = errors.New("the ledger did not answer in time")

func lastProgress(ctx context.Context, steps <-chan progress) progress {
	last := progress{Engaged: Engaged{Obstacle: errSlow}}
	for {
		select {
		case next, more := <-steps:
			if !more {
				return last
			}
			last = next
		case <-ctx.Done():
			return last
		}
	}
}

// engageInLedger latches a switch, and then has it logged. It sends at most two steps.
func engageInLedger(ctx context.Context, o Options, entry latch.Entry, check func(*ReadTx) error, steps chan<- progress) {
	l, err := Open(o)
	if err != nil {
		steps <- progress{Engaged: Engaged{Obstacle: err}}
		return
	}
	defer l.Close()
	if check != nil {
		var refusal error
		unreadable := l.Read(func(tx *ReadTx) error { refusal = check(tx); return nil })
		if refusal != nil && unreadable == nil { // Otherwise stopping comes first.
			steps <- progress{refusal: refusal}
			return
		}
	}
	if ctx.Err() != nil { // Engage has turned to this host's latch.
		return
	}

	entry.Latched, entry.Unlogged = !l.Fleet(), l.Fleet()
	latched := l.latch(entry) == nil
	if latched {
		steps <- progress{Engaged: Engaged{entry.Switch, errSlow}, holds: true}
	}

	var logged operator.Switch
	err = l.Write(func(tx *Tx) error {
		// This transaction or an earlier one has moved the latch into the ledger.
		if s := switches.Get(tx, entry.Subject); latched && s != nil {
			logged = *s
		} else {
			logged = tx.Kill(entry.Switch, entry.Peer)
		}
		tx.Publish()
		return nil
	})
	if err != nil {
		steps <- progress{Engaged: Engaged{entry.Switch, err}, holds: latched}
		return
	}
	steps <- progress{Engaged: Engaged{Switch: logged}, holds: true}
}
