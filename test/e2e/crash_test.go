package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"countersign/internal/request/operator"
	"countersign/pkg/action"
	"countersign/pkg/audit"
	"countersign/pkg/client"
	"countersign/pkg/client/remote"
	"countersign/test/simulator"
	"countersign/test/testbed"
)

var (
	crashRounds = flag.Int("crash.rounds", 20, "how many times the crash test kills the broker")
	crashSeed   = flag.Uint64("crash.seed", 1, "fixes the crash test's calls, faults and moments, though not the scheduler")
)

const (
	crashesPerLedger = 50
	crashDesks       = 20   // approvers; a code that is lost in a crash blocks its phone for minutes
	crashThreshold   = 2500 // cents; a larger payment needs a code
	crashBuyer       = "+15555550142"
)

var crashActions = []string{"stripe.refund", "stripe.charge", "stripe.transfer", "message.send"}

// crashCall is one thing that the agent wants done. Its key is also its target
// at Stripe, or its text, so an effect is traced to it without the broker's help.
type crashCall struct {
	action.Call
	key     string
	cents   int64
	answers []client.Answer
}

// crashRun is one ledger's life.
type crashRun struct {
	*testbed.Bed
	t      *testing.T
	hosts  []*testbed.Bed // the first is Bed
	budget int64          // cents a day, for each kind of payment

	turn   atomic.Int64
	remote *client.Client // through the gateway, if the agent has a token

	mu       sync.Mutex
	dice     *rand.Rand
	calls    []*crashCall
	lost     []*crashCall // got no answer, and will be tried again under the same key
	approved []string     // requests whose code the broker said it accepted
}

func TestCrashesRepeatNothingAndLoseNothing(t *testing.T) {
	t.Parallel()
	crashTest(t, byAccount, func(r *crashRun, _ map[string]int) func() { return r.round })
}

func TestFleetSurvivesKilledBrokersAndARestartedDatabase(t *testing.T) {
	t.Parallel()
	crashTest(t, byAccount, func(r *crashRun, figures map[string]int) func() { return r.fleetRound(3, figures) })
}

func TestKilledWorkersAndGatewaysRepeatNothingAndLoseNothing(t *testing.T) {
	t.Parallel()
	crashTest(t, byToken, (*crashRun).remoteRound)
}

// How the agent is known.
const byAccount, byToken = "account = 0", "token = true"

func crashTest(t *testing.T, knownBy string, prepare func(*crashRun, map[string]int) (round func())) {
	figures := map[string]int{}
	for done := 0; done < *crashRounds && !t.Failed(); done += crashesPerLedger {
		rounds, seed := min(crashesPerLedger, *crashRounds-done), *crashSeed+uint64(done)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := newCrashRun(t, knownBy, rounds, seed)
			round := prepare(r, figures)
			r.Stripe.Chaos(seed, 15)
			r.Twilio.Chaos(seed, 10)
			for range rounds {
				round()
				figures["kills"]++
			}
			r.Stripe.ClearFaults()
			r.Twilio.ClearFaults()
			r.check(figures)
		})
	}
	t.Logf("figures: %v", figures)
}

// The test's own account is agent and approver, because a process for each call would leave the broker idle.
func newCrashRun(t *testing.T, knownBy string, rounds int, seed uint64) *crashRun {
	r := &crashRun{t: t, budget: int64(rounds) * 2500, dice: rand.New(rand.NewPCG(seed, 0))}
	policy := `version = 1
[subject.support]
` + knownBy + `
purpose = "remediation"
requests_per_minute = 100000
max_pending = 1000
[[egress]]
to = "` + crashBuyer + `"
[[grant]]
id = "texts"
action = "message.send"
subject = "support"
purpose = "remediation"
resource = "**"
approval = "never"
`
	for desk := range crashDesks {
		policy += fmt.Sprintf("[approver.%d]\naccount = 0\nphone = '+15555550%[1]d'\n", 100+desk)
		for _, name := range crashActions[:3] {
			policy += fmt.Sprintf("[[grant]]\nid = '%s-%d'\naction = %[1]q\nsubject = 'support'\npurpose = 'remediation'\nresource = '*_%[2]dx*'\n"+
				"currency = 'USD'\napprovers = ['%[2]d']\napprove_above = '%d'\nper_day = '%d'\n", name, 100+desk, crashThreshold/100, r.budget/100)
		}
	}
	r.Bed = testbed.New(t, policy)
	r.Edit(r.Config, "", "single_account = true\n")
	r.hosts = []*testbed.Bed{r.Bed}
	return r
}

func (r *crashRun) newCall(name string, cents int64) *crashCall {
	c := &crashCall{Call: action.Call{Action: name}, cents: cents}
	c.Args = action.Args{"amount": {fmt.Sprintf("%d.%02d", cents/100, cents%100)}, "currency": {"USD"}}
	switch n := fmt.Sprintf("%dx%d", 100+len(r.calls)%crashDesks, len(r.calls)); name {
	case "stripe.refund":
		c.key = "ch_" + n
		c.Args["charge"] = action.Values{c.key}
		r.Stripe.AddCharge(c.key, 50000, "usd")
	case "stripe.charge":
		c.key = "cus_" + n
		c.Args["customer"] = action.Values{c.key}
		r.Stripe.AddPaymentMethod(c.key, "pm_"+n, simulator.CardSucceeds)
	case "stripe.transfer":
		c.key = "acct_" + n
		c.Args["destination"] = action.Values{c.key}
		r.Stripe.AddAccount(c.key)
	default:
		c.key, c.cents = "text "+n, 0
		c.Args = action.Args{"to": {crashBuyer}, "body": {c.key}}
	}
	r.calls = append(r.calls, c)
	return c
}

func (r *crashRun) next() (c *crashCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch roll := r.dice.IntN(16); {
	case len(r.lost) > 0:
		c, r.lost = r.lost[0], r.lost[1:]
		return c
	case roll == 0 && len(r.calls) > 0:
		return r.calls[r.dice.IntN(len(r.calls))]
	case roll <= 2:
		return r.newCall(crashActions[r.dice.IntN(3)], crashThreshold+1+r.dice.Int64N(500))
	}
	return r.newCall(crashActions[r.dice.IntN(4)], 100+r.dice.Int64N(2000))
}

func (r *crashRun) submit(c *crashCall) (client.Answer, error) {
	agent := cmp.Or(r.remote, client.New(r.hosts[int(r.turn.Add(1))%len(r.hosts)].Public))
	a, err := agent.Submit(context.Background(), c.Call, c.key)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.lost = append(r.lost, c)
	} else {
		c.answers = append(c.answers, a)
	}
	return a, err
}

// approve types in each code that reaches the phone, until the broker is gone.
func (r *crashRun) approve(ctx context.Context) {
	for queue := (operator.Queue{}); ; {
		m := operator.Message{Op: "queue", After: queue.Revision}
		if queue = (operator.Queue{}); operator.Call(ctx, r.Public, m, &queue) != nil {
			return
		}
		for _, item := range queue.Pending {
			desk := item.Approvers[0]
			m := operator.Message{Op: "approve", ID: item.ID, By: desk.Name, Code: r.Twilio.Code("+15555550" + desk.Name)}
			if desk.State == "sent" && operator.Call(ctx, r.Public, m, new(client.Answer)) == nil {
				r.approved = append(r.approved, item.ID)
			}
		}
	}
}

// round counts answers, not time, so that a slow machine does as much work between kills as a fast one.
func (r *crashRun) round() {
	answers, delay := r.dice.IntN(20), time.Duration(r.dice.IntN(4000))*time.Microsecond
	r.Start()
	answered := make(chan error)
	var load sync.WaitGroup
	load.Go(func() { r.approve(context.Background()) })
	for range 4 {
		load.Go(func() {
			for err := error(nil); err == nil; {
				_, err = r.submit(r.next())
				answered <- err
			}
		})
	}
	go func() { load.Wait(); close(answered) }()
	for range answers {
		if err := <-answered; err != nil {
			r.t.Errorf("a live broker did not answer: %v", err)
			break
		}
	}
	for moment, waiting := time.After(delay), true; waiting; {
		select {
		case err := <-answered:
			if err != nil {
				r.t.Errorf("a live broker did not answer: %v", err)
			}
		case <-moment:
			waiting = false
		}
	}
	if exit := r.Stop(syscall.SIGKILL); exit != -1 {
		r.t.Errorf("the broker exited by itself, with %d", exit)
	}
	for range answered {
	}
}

// fleetRound returns a round in which every broker is under load while one is killed, and at times the database too.
func (r *crashRun) fleetRound(brokers int, figures map[string]int) func() {
	var server *testbed.Postgres
	r.hosts, server = fleetOf(r.Bed, brokers)
	for _, h := range r.hosts {
		h.Start()
	}
	return func() {
		victim := r.hosts[r.dice.IntN(brokers)]
		stop := r.underLoad()
		defer stop() // A call may wait for the victim to be back.
		if exit := victim.Stop(syscall.SIGKILL); exit != -1 {
			r.t.Errorf("a broker exited by itself, with %d", exit)
		}
		restart := figures["kills"]%5 == 2
		if restart {
			server.Crash()
			figures["database_crashes"]++
		}
		if restart {
			r.Must(server.Start())
		}
		victim.Start()
	}
}

// underLoad returns once some calls have been answered. They go on until stop, which waits for them.
func (r *crashRun) underLoad() (stop func()) {
	answers := int64(4 + r.dice.IntN(20))
	var answered atomic.Int64
	ctx, cancel := context.WithCancel(context.Background())
	var load sync.WaitGroup
	load.Go(func() { r.approve(ctx) })
	for range 6 {
		load.Go(func() {
			for ctx.Err() == nil {
				if _, err := r.submit(r.next()); err == nil {
					answered.Add(1)
				} else {
					time.Sleep(5 * time.Millisecond)
				}
			}
		})
	}
	r.t.Cleanup(cancel)
	r.Eventually("calls are answered", func() bool { return answered.Load() >= answers })
	return func() {
		cancel()
		load.Wait()
	}
}

// remoteRound returns a round in which the agent calls through the gateway, while that, the workers or the broker is killed.
func (r *crashRun) remoteRound(figures map[string]int) func() {
	r.AddGateway("http://localhost")
	r.Start()
	var issued struct{ Token string }
	r.Run(testbed.Admin, "broker", "token", "issue", "--subject", "support", "--by", "admin", "--json").Want(0).Decode(&issued)
	address, gateway := r.StartGateway("127.0.0.1:0")
	transport, err := remote.New("http://"+address, func() (string, error) { return issued.Token, nil })
	r.Must(err)
	r.remote = client.Over(transport)
	return func() {
		stop := r.underLoad()
		defer stop()
		switch figures["kills"] % 3 {
		case 0:
			r.Must(gateway.Kill())
			_, _ = gateway.Wait() // Only its port matters.
			_, gateway = r.StartGateway(address)
			figures["gateways_killed"]++
		case 1:
			for _, worker := range r.Children() {
				_ = syscall.Kill(worker.PID, syscall.SIGKILL) // It may have ended.
				figures["workers_killed"]++
			}
		default:
			r.Stop(syscall.SIGKILL)
			r.Start()
		}
	}
}

// effects returns the amount of each effect at the providers, by the key of its call.
func (r *crashRun) effects() map[string][]int64 {
	all := map[string][]int64{}
	for _, o := range r.Stripe.Refunds() {
		all[o.Charge] = append(all[o.Charge], o.Amount)
	}
	for _, o := range r.Stripe.Intents() {
		all[o.Customer] = append(all[o.Customer], o.Amount)
	}
	for _, o := range r.Stripe.Transfers() {
		all[o.Destination] = append(all[o.Destination], o.Amount)
	}
	for _, o := range r.Twilio.Messages(crashBuyer) {
		all[o.Body] = append(all[o.Body], 0)
	}
	return all
}

// recover lets a broker settle, and spends what is left of each budget, so that a forgotten reservation shows.
func (r *crashRun) recover() {
	for _, h := range r.hosts[1:] { // They stay dead, so the first must settle what they leave.
		h.Stop(syscall.SIGKILL)
	}
	r.hosts = r.hosts[:1]
	r.Stop(syscall.SIGKILL)
	r.Start()
	for _, c := range r.lost {
		_, err := r.submit(c)
		r.Must(err)
	}
	for _, name := range crashActions[:3] {
		r.Eventually("the budget runs out for "+name, func() bool {
			for range 100 {
				a, err := r.submit(r.newCall(name, crashThreshold))
				if r.Must(err); a.Status != client.Done {
					return a.Reason == "over_budget"
				}
			}
			return false
		})
	}
	settled := map[string]bool{}
	r.Eventually("every payment at Stripe is settled", func() bool {
		effects := r.effects()
		for _, c := range r.calls {
			if effects[c.key] != nil && !settled[c.key] {
				a, err := r.submit(c)
				r.Must(err)
				settled[c.key] = a.Status != client.Running && (a.Status != client.Unknown || c.cents == 0)
				if !settled[c.key] {
					return false
				}
			}
		}
		return true
	})
	if exit := r.Stop(syscall.SIGTERM); exit != 0 {
		r.t.Errorf("the broker stopped with %d", exit)
	}
}

func (r *crashRun) check(figures map[string]int) {
	r.recover()
	r.Export()
	last, claims, votes := map[string]audit.Record{}, map[string][]audit.Record{}, map[string]bool{}
	for _, record := range r.Records() {
		figures["records"]++
		if record.Request != "" && record.Status != "" {
			last[record.Request] = record
		}
		switch {
		case record.Type == audit.Claim:
			claims[record.Request] = append(claims[record.Request], record)
		case record.Type == audit.Approve:
			votes[record.Request] = true
			figures["approvals"]++
		case record.Type == audit.Resend:
			figures["resends"]++
		case record.Type == audit.Outcome && record.Status == "unknown":
			figures["unknown_outcomes"]++
		}
	}
	for _, id := range r.approved {
		if !votes[id] {
			r.t.Errorf("lost: the approval of %s was acknowledged, and is not in the log", id)
		}
	}
	effects, spent := r.effects(), map[string]int64{}
	for _, c := range r.calls {
		figures["calls"]++
		made, owner := effects[c.key], ""
		delete(effects, c.key)
		for _, a := range c.answers {
			final := slices.Contains([]client.Status{client.Done, client.Denied, client.Failed}, a.Status)
			if now := last[a.ID].Status; now == "" || final && now != string(a.Status) || now == "done" && made == nil {
				r.t.Errorf("lost: %s was answered %s, the log has %q, and the provider has %v", a.ID, a.Status, now, made)
			}
			if claims[a.ID] != nil {
				owner = a.ID
			}
		}
		if made == nil {
			continue
		}
		figures[c.Action]++
		switch status := last[owner].Status; {
		case len(made) > 1 || len(claims[owner]) > 1:
			r.t.Errorf("twice: %s had %d effects and %d claims", c.key, len(made), len(claims[owner]))
		case owner == "" || claims[owner][0].Amount != made[0] || made[0] != c.cents || status != "done" && status != "unknown":
			r.t.Errorf("no record: %s had the effect %v, and the log has %+v", c.key, made, last[owner])
		case c.cents > crashThreshold && !votes[owner]:
			r.t.Errorf("no record: %s ran without an approval", owner)
		}
		for _, cents := range made {
			spent[c.Action] += cents
		}
	}
	if len(effects) > 0 {
		r.t.Errorf("no record: nobody asked for %v", effects)
	}
	for _, name := range crashActions[:3] {
		if spent[name] > r.budget || spent[name] == 0 {
			r.t.Errorf("%s moved %d of a budget of %d", name, spent[name], r.budget)
		}
	}
	for _, record := range last {
		if record.Status == "unknown" {
			figures["left_unknown"]++
		}
	}
	if log := r.BrokerLog(); strings.Contains(log, "panic") {
		r.t.Errorf("the broker panicked")
	}
}
