package provenance

import (
	"countersign/internal/request"
	"countersign/pkg/policy"
	"slices"
	"strings"
	"testing"
)

func FuzzTask(f *testing.F) {
	f.Add("Refund $1,200.50 of order #7 by March 3rd to 6th, and don't mail a@b.example.See www.c.example/d", "a@b.example")
	f.Fuzz(func(t *testing.T, task, value string) {
		const planted = "planted@outside.example"
		Links(task, maxValues)
		asksFor(task, verbsOf(policy.KindSend))
		if slices.ContainsFunc(Amounts(task, "USD"), func(minor int64) bool { return minor < 0 }) {
			t.Fatal("an amount is below zero")
		}
		r := trace(task, nil, nil, request.Value{Arg: "to", Text: planted}, request.Value{Arg: "other", Text: value, AnyCase: true, ByDay: true})
		if !slices.Contains(r.Args, "to") && !strings.Contains(strings.ToLower(task), planted) {
			t.Fatal("an address traces that the task does not hold")
		}
	})
}
