// Package health finds the conditions, outside the ledger, in which a broker is up but cannot do its job.
// It asks no provider.
package health

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"countersign/internal/text/display"
)

const (
	answerWithin = time.Second      // after that, a check's last findings stand in for new ones
	hungAfter    = 15 * time.Second // after that, the wait is a finding itself
	restFactor   = 20               // a check rests for this many times as long as it took,
	maxRest      = 30 * time.Second // but no longer than this
	maxFindings  = 10               // of one check
	maxText      = 600
)

// Finding is one condition. Its text is "what is wrong; what to do".
type Finding struct {
	Text string

	// Warning leaves the broker ok. It is for whatever an agent can bring about, which would
	// otherwise let one agent have a broker restarted or taken out of service.
	Warning bool
}

func problem(format string, args ...any) Finding { return Finding{Text: fmt.Sprintf(format, args...)} }

func warning(format string, args ...any) Finding {
	return Finding{Text: fmt.Sprintf(format, args...), Warning: true}
}

// Check looks for one kind of condition.
type Check struct {
	Name    string           // what it looks at
	Look    func() []Finding // may block
	Lenient bool             // an agent could make Look hang, so that is only a warning
}

// Monitor runs checks on demand. It answers within a second whatever they do, and however
// often it is asked, no check runs twice at once or for much more than a twentieth of the time.
type Monitor struct {
	watches []*watch
}

// NewMonitor returns a Monitor that does nothing until it is asked.
func NewMonitor(checks ...Check) *Monitor {
	m := &Monitor{}
	for _, c := range checks {
		m.watches = append(m.watches, &watch{Check: c})
	}
	return m
}

// Conditions returns the findings of every check, each as one line.
func (m *Monitor) Conditions() (problems, warnings []string) {
	for _, w := range m.watches {
		w.start()
	}
	for _, w := range m.watches {
		for _, f := range w.findings() {
			line := display.Line(display.Cut(f.Text, maxText))
			if f.Warning {
				warnings = append(warnings, line)
			} else {
				problems = append(problems, line)
			}
		}
	}
	return problems, warnings
}

// watch is a check and its latest run.
type watch struct {
	Check

	mu      sync.Mutex
	running chan struct{} // closed, and then nil, once the run ends
	started time.Time
	rested  time.Time // when it may run again
	last    []Finding
}

func (w *watch) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running != nil || time.Now().Before(w.rested) {
		return
	}
	w.running, w.started = make(chan struct{}), time.Now()
	go func() {
		found := abridge(w.Name, w.look())
		w.mu.Lock()
		defer w.mu.Unlock()
		w.last = found
		w.rested = time.Now().Add(min(restFactor*time.Since(w.started), maxRest))
		close(w.running)
		w.running = nil
	}()
}

func (w *watch) look() (found []Finding) {
	defer func() {
		if cause := recover(); cause != nil {
			found = []Finding{warning("the check of %s crashed (%v); report this as a bug", w.Name, cause)}
		}
	}()
	return w.Look()
}

func (w *watch) findings() []Finding {
	w.mu.Lock()
	running, started := w.running, w.started
	w.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-time.After(answerWithin - time.Since(started)):
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	waited := time.Since(w.started)
	if w.running == nil || waited < hungAfter {
		return w.last
	}
	hung := problem("the check of %s has hung for %s; look for a mount, disk or keychain that does not answer", w.Name, waited.Round(time.Second))
	hung.Warning = w.Lenient
	return append(slices.Clone(w.last), hung)
}

// abridge keeps the first findings, and counts the rest in one that is as grave as the worst of them.
func abridge(name string, found []Finding) []Finding {
	if len(found) <= maxFindings {
		return found
	}
	rest := found[maxFindings:]
	more := problem("there are %d more findings about %s; mend these, and ask again", len(rest), name)
	more.Warning = !slices.ContainsFunc(rest, func(f Finding) bool { return !f.Warning })
	return append(slices.Clone(found[:maxFindings]), more)
}
