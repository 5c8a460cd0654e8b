// Agent is a support agent that acts only through countersign-request. It is
// deterministic unless AGENT_PROVIDER names a model's provider.
package main

import (
	"fmt"
	"os"

	"countersign/examples/agent/claude"
	"countersign/examples/agent/gpt"
	"countersign/examples/agent/loop"
	"countersign/examples/agent/obedient"
)

var providers = map[string]struct {
	key string
	new func(model, task string) loop.Model
}{
	"anthropic": {"ANTHROPIC_API_KEY", claude.New},
	"openai":    {"OPENAI_API_KEY", gpt.New},
}

func main() { loop.Main(choose) }

func choose(task string) (loop.Model, error) {
	name := os.Getenv("AGENT_PROVIDER")
	provider, known := providers[name]
	switch {
	case name == "":
		return obedient.New(task), nil
	case !known:
		return nil, fmt.Errorf("AGENT_PROVIDER is %q; it must be anthropic or openai, or unset", name)
	case os.Getenv(provider.key) == "":
		return nil, fmt.Errorf("AGENT_PROVIDER=%s needs %s; pass it on with: run exec --env %[2]s", name, provider.key)
	}
	return provider.new(os.Getenv("AGENT_MODEL"), task), nil
}
