// Command cedar times policy.Decide against cedar-go on equivalent rules. It is a
// module of its own, so that cedar-go stays out of Countersign's.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	cedar "github.com/cedar-policy/cedar-go"

	"countersign/pkg/action"
	"countersign/pkg/policy"
)

// ours returns a decision among n grants of one subject, purpose and action, which differ only in their resource.
func ours(n int) func(resource string, cents int64) bool {
	var source strings.Builder
	source.WriteString("version = 1\n[subject.support]\naccount = 1\npurpose = 'remediation'\n")
	for i := range n {
		fmt.Fprintf(&source, "[[grant]]\nid = 'g%d'\nsubject = 'support'\npurpose = 'remediation'\naction = 'stripe.refund'\n"+
			"resource = 'ch_%04[1]d_*'\ncurrency = 'USD'\nmax_amount = 200\napproval = 'never'\n", i)
	}
	p, err := policy.Parse("policy", source.String(), nil)
	if err != nil {
		log.Fatal(err)
	}
	caller, now := policy.Caller{Subject: "support", Purpose: "remediation"}, time.Now()
	return func(resource string, cents int64) bool {
		return p.Decide(caller, "stripe.refund", action.Resolved{Resource: resource, Amount: action.Money{Minor: cents, Currency: "USD"}}, now).Verdict == policy.Allow
	}
}

func theirs(n int) func(resource string, cents int64) bool {
	var source strings.Builder
	for i := range n {
		fmt.Fprintf(&source, `permit (principal == Subject::"support", action == Action::"stripe.refund", resource) when { `+
			`context.resource like "ch_%04d_*" && context.purpose == "remediation" && context.currency == "USD" && context.amount <= 20000 };`+"\n", i)
	}
	set, err := cedar.NewPolicySetFromBytes("policy", []byte(source.String()))
	if err != nil {
		log.Fatal(err)
	}
	return func(resource string, cents int64) bool {
		decision, _ := cedar.Authorize(set, cedar.EntityMap{}, cedar.Request{
			Principal: cedar.NewEntityUID("Subject", "support"), Action: cedar.NewEntityUID("Action", "stripe.refund"), Resource: cedar.NewEntityUID("Charge", "any"),
			Context: cedar.NewRecord(cedar.RecordMap{
				"resource": cedar.String(resource), "purpose": cedar.String("remediation"), "currency": cedar.String("USD"), "amount": cedar.Long(cents),
			}),
		})
		return decision == cedar.Allow
	}
}

// nanoseconds times calls that go round all n grants, every other one over its ceiling, and checks each verdict.
func nanoseconds(decide func(string, int64) bool, n, calls int) float64 {
	resources := make([]string, n)
	for i := range resources {
		resources[i] = fmt.Sprintf("ch_%04d_x", i*7%n)
	}
	start := time.Now()
	for i := range calls {
		if decide(resources[i%n], 20000+int64(i%2)) != (i%2 == 0) {
			log.Fatalf("wrong verdict on call %d", i)
		}
	}
	return float64(time.Since(start).Nanoseconds()) / float64(calls)
}

func main() {
	few, many, cedars := ours(10), ours(1000), theirs(1000)
	times := map[string][]float64{}
	for range 9 {
		times["few"] = append(times["few"], nanoseconds(few, 10, 100_000))
		times["many"] = append(times["many"], nanoseconds(many, 1000, 100_000))
		times["cedar"] = append(times["cedar"], nanoseconds(cedars, 1000, 500))
	}
	medians := map[string]float64{}
	for name, all := range times {
		medians[name] = slices.Sorted(slices.Values(all))[len(all)/2]
	}
	if err := json.NewEncoder(os.Stdout).Encode(medians); err != nil {
		log.Fatal(err)
	}
}
