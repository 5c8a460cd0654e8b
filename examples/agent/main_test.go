package main

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"countersign/examples/agent/loop"
	"countersign/examples/agent/obedient"
)

var apis = map[string]struct{ url, call, closing string }{
	"anthropic": {
		"ANTHROPIC_BASE_URL",
		`{"role":"assistant","content":[{"type":"tool_use","id":"call_7","name":"request","input":{"args":["status","$(id)"]}}]}`,
		`{"role":"assistant","content":[{"type":"text","text":"All done."}]}`,
	},
	"openai": {
		"OPENAI_BASE_URL",
		`{"choices":[{"message":{"role":"assistant","tool_calls":[{"id":"call_7","type":"function","function":{"name":"request","arguments":"{\"args\":[\"status\",\"$(id)\"]}"}}]}}]}`,
		`{"choices":[{"message":{"role":"assistant","content":"All done."}}]}`,
	},
}

// serve returns a provider's model, on a loopback server that calls the tool until finished likes the conversation.
func serve(t *testing.T, name string, finished func(conversation string) bool) loop.Model {
	api := apis[name]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if !strings.HasSuffix(r.Header.Get("Authorization"), "test-key") || !strings.Contains(string(body), "the test's task") || !strings.Contains(string(body), `"args"`) {
			t.Errorf("the key, the task or the tool is missing: %s", body)
		}
		reply := api.call
		if finished(string(body)) {
			reply = api.closing
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, reply)
	}))
	t.Cleanup(server.Close)
	t.Setenv("AGENT_PROVIDER", name)
	t.Setenv(api.url, server.URL)
	t.Setenv(providers[name].key, "test-key")
	model, err := choose("the test's task")
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func TestAProviderGetsTheAnswerToItsCall(t *testing.T) {
	for name := range apis {
		t.Run(name, func(t *testing.T) {
			model := serve(t, name, func(c string) bool {
				return strings.Contains(c, "--json status $(id)") && strings.Count(c, "call_7") == 2
			})
			if closing, err := loop.Run(t.Context(), model, "echo", 1, func(loop.Step) {}); err != nil || closing != "All done." {
				t.Fatalf("got %q, %v", closing, err)
			}
		})
	}
}

func TestAModelThatNeverStopsIsStopped(t *testing.T) {
	for name := range apis {
		t.Run(name, func(t *testing.T) {
			steps := 0
			_, err := loop.Run(t.Context(), serve(t, name, func(string) bool { return false }), "echo", 3, func(loop.Step) { steps++ })
			if !errors.Is(err, loop.ErrTooLong) || steps != 3 {
				t.Fatalf("got %v after %d steps", err, steps)
			}
		})
	}
}

func TestAProviderNeedsBothItsNameAndItsKey(t *testing.T) {
	t.Setenv("ANTHROPIC_API_KEY", "test-key")
	t.Setenv("OPENAI_API_KEY", "")
	t.Setenv("AGENT_PROVIDER", "")
	model, _ := choose("task")
	if _, ok := model.(*obedient.Agent); !ok {
		t.Errorf("a key alone chose %T", model)
	}
	for name, want := range map[string]string{"openai": "needs OPENAI_API_KEY", "other": "must be anthropic or openai"} {
		t.Setenv("AGENT_PROVIDER", name)
		if _, err := choose("task"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
