package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"countersign/test/testbed"
)

// turn is one command of a history. A refund's key fixes its amount.
type turn struct {
	command string // refund, kill or resume
	key     int
}

func (t turn) dollars() int { return 1 + t.key%5 }

// oneDoor is what a single broker that did one thing at a time would answer.
func oneDoor(budget int) porcupine.Model {
	type state struct {
		killed  bool
		spent   int
		claimed uint64 // keys
	}
	return porcupine.Model{
		Init: func() any { return state{} },
		Step: func(before, input, output any) (bool, any) {
			s, t := before.(state), input.(turn)
			switch {
			case t.command != "refund":
				s.killed = t.command == "kill"
				return output == "ok", s
			case s.claimed&(1<<t.key) != 0:
				return output == "repeat", s
			case s.killed:
				return output == "killed", s
			case s.spent+t.dollars() > budget:
				return output == "over_budget", s
			}
			s.spent, s.claimed = s.spent+t.dollars(), s.claimed|1<<t.key
			return output == "claimed", s
		},
	}
}

func play(h *testbed.Bed, t turn) string {
	if t.command != "refund" {
		args := map[string][]string{"kill": {"--by", "admin"}, "resume": {"resume", "--by", "admin"}}[t.command]
		if r := h.Run(testbed.Admin, "kill", args...); r.Exit != 0 || strings.Contains(r.Stdout, "latch") {
			return r.Stdout + r.Stderr
		}
		return "ok"
	}
	switch r := h.Refund("ch_1", strconv.Itoa(t.dollars()), "--key", strconv.Itoa(t.key)); {
	case r.Repeat:
		return "repeat"
	case r.Status == "denied":
		return r.Reason
	case r.Exit == 1:
		return r.Stderr
	case r.Reason == "interrupted" && !wasClaimed(h, r.ID):
		return "killed" // The switch canceled its lookup, and was cleared before the request was recorded.
	}
	return "claimed" // The switch may have stopped it since.
}

func wasClaimed(h *testbed.Bed, id string) bool {
	return strings.Contains(h.Request("receipt", id).Stdout, `\"type\":\"claim\"`)
}

// A request that the switch interrupts gives its money back later, so budgets and the switch each get their own history.
func TestConcurrentHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		brokers, budget int
		commands        []string
		sees            string
	}{
		{1, 40, []string{"refund"}, "over_budget"},
		{3, 40, []string{"refund"}, "over_budget"},
		{1, 400, []string{"refund", "refund", "refund", "kill", "resume"}, "killed"},
		{3, 400, []string{"refund", "refund", "refund", "kill", "resume"}, "killed"},
	} {
		t.Run(fmt.Sprint(c.brokers, " brokers, ", c.sees), func(t *testing.T) {
			hosts := []*testbed.Bed{testbed.New(t, testbed.People+testbed.Refunds+fmt.Sprintf("per_day = %d", c.budget))}
			if c.brokers > 1 {
				hosts, _ = fleetOf(hosts[0], c.brokers)
			}
			for _, h := range hosts {
				h.Start()
			}
			const clients, turns = 6, 15
			history, start := make([]porcupine.Operation, clients*turns), time.Now()
			var all sync.WaitGroup
			for client := range clients {
				all.Go(func() {
					dice := rand.New(rand.NewPCG(1, uint64(client)))
					for i := range turns {
						input, called := turn{c.commands[dice.IntN(len(c.commands))], dice.IntN(48)}, time.Since(start)
						output := play(hosts[client%len(hosts)], input)
						history[client*turns+i] = porcupine.Operation{ClientId: client, Input: input, Output: output, Call: int64(called), Return: int64(time.Since(start))}
					}
				})
			}
			all.Wait()
			if !porcupine.CheckOperations(oneDoor(c.budget), history) {
				t.Fatalf("no order explains %+v", history)
			}
			// The check must be able to fail: no order explains this history with no kill and a larger budget.
			i := slices.IndexFunc(history, func(op porcupine.Operation) bool { return op.Output == c.sees })
			stuck := slices.DeleteFunc(slices.Clone(history), func(op porcupine.Operation) bool { return op.Input.(turn).command == "kill" })
			if i < 0 || porcupine.CheckOperations(oneDoor(400), stuck) {
				t.Fatalf("the history shows nothing: %+v", history)
			}
		})
	}
}
