package monitor

import (
	"context"
	"testing"

	"countersign/internal/request"
	"countersign/pkg/action"
	"countersign/pkg/policy"
)

func TestAJobCanReadOnlyTheSecretsOfItsPlan(t *testing.T) {
	b, _, _ := buggyBroker(t)
	pol := &active{Policy: &policy.Policy{Secrets: map[string]*policy.Secret{}}}
	for _, name := range []string{"decided", "named", "other"} {
		pol.Secrets[name] = &policy.Secret{Ref: "vault:" + name}
	}
	b.readSecret = func(context.Context, *policy.Secret) (string, error) { return "value", nil }
	r := &request.Request{Action: "process.spawn", Body: &request.Body{
		Call: action.Call{Action: "process.spawn", Args: action.Args{"secret": {"decided", "named"}}},
		Plan: &request.Plan{Resolved: action.Resolved{Secrets: []string{"decided", "other"}}},
	}}
	job := b.job(pol, b.gate(pol, r), r)
	for name := range pol.Secrets {
		if value, err := job.ReadSecret(name); (value == "value") != (name == "decided") {
			t.Errorf("%s gives %q, %v", name, value, err)
		}
	}
}
